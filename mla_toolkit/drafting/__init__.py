"""Writing a first config: a source gives traits, traits give settings, and those become YAML."""
