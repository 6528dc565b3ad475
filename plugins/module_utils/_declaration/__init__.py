"""Variables as people type them, read into values that the rest can trust."""
