"""The launcher behind mla-learn, its guards, and the plugin entry point."""
