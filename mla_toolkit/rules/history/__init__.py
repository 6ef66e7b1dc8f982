"""Rules on how a run went, from its curves."""
