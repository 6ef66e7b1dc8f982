"""Facts from Unity: the live probe, demos, scenes and scripts."""
