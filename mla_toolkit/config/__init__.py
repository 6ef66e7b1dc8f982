"""Trainer YAML: positions, the schema, resolved settings and text edits."""
