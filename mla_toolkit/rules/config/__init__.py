"""Rules that need only a config and its command line."""
