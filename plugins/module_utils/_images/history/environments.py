"""Which Python environment a command acts on. The system's is the empty string, and conda's `a` is `envs/a`."""

from __future__ import annotations

import re

from .steps import Command

_NOT_PYTHON = re.compile(r"^/(?:usr|s?bin)(?:/|$)|^[^/]|^$|/\.(?:local|cargo)$|/(?:cuda|go|node|poetry)[^/]*$")
_IN_BIN = re.compile(r"(.*)/bin/(?:activate|(?:pip|python)[0-9.]*)")
_NAMING = frozenset({"-n", "--name"})
_PLACING = frozenset({"-p", "--prefix", "--python", "-t", "--target"})


def _named(place: str) -> str:
    place = place.rstrip("/")
    if "/envs/" in place:
        return f"envs/{place.rpartition('/envs/')[2]}"
    return "" if re.fullmatch(r"/usr(?:/local)?", place) else place


def starting_environment(path: str) -> str:
    """Return the environment that this PATH leads to."""
    for folder in path.split(":")[:50]:
        prefix = folder.rstrip("/").removesuffix("/bin")
        if prefix != folder.rstrip("/") and not _NOT_PYTHON.search(prefix):
            return _named(prefix)
    return ""


def follow_environment(command: Command, active: str) -> str:
    """Return the environment that is active after this command."""
    if command[-2:-1] == ("activate",) and command[-1] != "base":
        return _named(command[-1] if "/" in command[-1] else f"/envs/{command[-1]}")
    script = _IN_BIN.fullmatch(command[-1]) if command[0] in (".", "source") else None
    return _named(script[1]) if script else active


def environment_of(command: Command, active: str) -> str:
    words = [part for word in command for part in (word.split("=", 1) if word.startswith("--") else [word])]
    for option, value in zip(words, words[1:]):
        if option in _NAMING and value != "base":
            return f"envs/{value}"
        if option in _PLACING and "/" in value:
            return _named(_IN_BIN.sub(r"\1", value))
    program = next(filter(None, map(_IN_BIN.fullmatch, command[:4])), None)
    return _named(program[1]) if program else active
