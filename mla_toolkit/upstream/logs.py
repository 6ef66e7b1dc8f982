"""Marks for the records that go through mlagents' loggers."""

ROUTINE = {"routine": True}  # the `extra` of one that mla-learn shows only with --debug
