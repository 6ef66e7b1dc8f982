"""Rules for exported models: will Unity run it, does it behave, is it the checkpoint."""
