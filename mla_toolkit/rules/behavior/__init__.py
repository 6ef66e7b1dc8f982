"""Rules that hold a config against the behaviors of a source."""
