"""The hardened SAC trainer."""
