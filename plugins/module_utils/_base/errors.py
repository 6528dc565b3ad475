"""The exceptions that reach users."""

from __future__ import annotations


class GpugateError(Exception):
    """A failure whose message names the cause and the cure."""


class GrammarError(GpugateError):
    """Text that is not of its kind. The message goes on from the text, or from the name of its place."""
