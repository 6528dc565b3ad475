"""The engine adapter: all that leans on dockerd's internals."""
