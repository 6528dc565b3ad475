"""The version of the installed Docker Engine, asked of the program so that no daemon has to run."""

from __future__ import annotations

import re

from ..._common.commands import find_program, run


def parse_engine_version(text: str) -> tuple[int, ...] | None:
    """Read `Docker version 26.1.5+dfsg1, build 411e817`. A development build has no number."""
    found = re.search(r"version v?(\d+(?:\.\d+)+)", text)
    return tuple(map(int, found[1].split("."))) if found else None


def installed_engine_version() -> tuple[int, ...] | None:
    program = find_program("dockerd")
    return parse_engine_version(run(program, "--version").stdout) if program else None
