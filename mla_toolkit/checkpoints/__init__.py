"""Torch checkpoints: the policy inside, export, parity and safe saving."""
