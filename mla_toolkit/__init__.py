"""The companion to Unity ML-Agents: validate configs, train safely, verify models."""

__version__ = "0.1.0"
