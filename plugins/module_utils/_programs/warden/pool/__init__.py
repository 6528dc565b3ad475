"""Keeping the pool: its claims, its queue and its time limits."""
