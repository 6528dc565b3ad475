"""The one exception that reaches users."""

from __future__ import annotations


class GpugateError(Exception):
    """A failure whose message names the cause and the cure."""
