"""Dotted version numbers, as tuples of integers."""

from __future__ import annotations

import re

Version = tuple[int, ...]

_DOTTED = re.compile(r"[0-9]{1,9}(?:\.[0-9]{1,9}){0,4}")


def parse_version(text: str) -> Version | None:
    return tuple(map(int, text.split("."))) if _DOTTED.fullmatch(text) else None


def leading_version(text: str, parts: int = 2) -> Version:
    """Return the first `parts` numbers of text such as `12.1.105-1`, or () where it starts with none."""
    match = _DOTTED.match(text)
    return tuple(map(int, match[0].split(".")))[:parts] if match else ()


def dotted(version: Version) -> str:
    return ".".join(map(str, version))
