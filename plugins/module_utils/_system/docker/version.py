"""The version of the installed Docker Engine, asked of the program so that no daemon has to run."""

from __future__ import annotations

import contextlib
import json
import os
import re
from pathlib import Path

from ..._common import paths
from ..._common.commands import find_program, run
from ..._common.errors import GpugateError
from ..._common.files import read_text, to_json, write_atomically

Version = tuple[int, ...]


def parse_engine_version(text: str) -> Version | None:
    """Read `Docker version 26.1.5+dfsg1, build 411e817`. A development build has no number."""
    found = re.search(r"version v?(\d+(?:\.\d+)+)", text)
    return tuple(map(int, found[1].split("."))) if found else None


def ask_engine_version() -> Version | None:
    """Raise GpugateError where the program is there and does not run."""
    program = find_program("dockerd")
    if not program:
        return None
    known_program, version = _last_answer()
    return version if known_program == _identity(program) else parse_engine_version(run(program, "--version").stdout)


def installed_engine_version() -> Version | None:
    """Where the program fails, as for lack of memory or in mid-upgrade, its last answer stands."""
    with contextlib.suppress(GpugateError, OSError):
        if version := ask_engine_version():
            return version
    return _last_answer()[1]


def remember_engine_version() -> None:
    """Spare later callers the question, until the program is replaced. Callers exclude each other."""
    with contextlib.suppress(GpugateError, OSError):
        program = find_program("dockerd")
        if program and (identity := _identity(program)) != _last_answer()[0]:
            answer = {"format": 1, "program": identity, "version": ask_engine_version()}
            write_atomically(_answer_file(), to_json(answer))


def _answer_file() -> Path:
    return paths.RUN_DIR / "engine-version.json"


def _last_answer() -> tuple[str | None, Version | None]:
    try:
        answer = json.loads(read_text(_answer_file()) or "")
        return answer["program"], tuple(map(int, answer["version"] or ())) or None
    except (KeyError, OSError, TypeError, ValueError):
        return None, None


def _identity(program: str) -> str:
    status = os.stat(program)
    return f"{program} {status.st_ino} {status.st_size} {status.st_ctime_ns}"
