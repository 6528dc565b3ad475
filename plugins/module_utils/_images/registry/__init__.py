"""Reading an image's manifest and config from a registry."""
