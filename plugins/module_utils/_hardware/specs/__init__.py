"""Keeping /etc/cdi true to the cards."""
