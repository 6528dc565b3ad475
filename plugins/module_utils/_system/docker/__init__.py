"""Asking a Docker engine, its program and its files."""
