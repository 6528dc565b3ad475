"""Reading an image from a registry."""
