"""Who asked a gate to start, stop or remove what. It can write only to /run, so the warden takes it from there."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._common.files import locked

# /run is memory, and the warden may be down.
_MOST_BYTES = 4 * 2**20


def log_files(counters_path: Path) -> tuple[Path, Path]:
    """Return the file that the gate adds to, and the one that the warden is working on."""
    return counters_path.with_name("requests.log"), counters_path.with_name("requests.taken")


def add_requests(requests: Sequence[Mapping[str, Any]], counters_path: Path) -> None:
    log = log_files(counters_path)[0]
    lines = "".join(json.dumps({"ns": time.time_ns(), "event": "asked", **each}) + "\n" for each in requests)
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
    with locked(log.with_suffix(".lock"), timeout=1), open(os.open(log, flags, 0o600), "a", encoding="ascii") as stream:
        if stream.tell() < _MOST_BYTES:
            stream.write(lines)


@contextlib.contextmanager
def taken_requests(counters_path: Path) -> Iterator[bytes]:
    """Give the lines that wait. They are forgotten only if the block succeeds."""
    log, taken = log_files(counters_path)
    if log.exists() and not taken.exists():
        with locked(log.with_suffix(".lock"), timeout=1):
            log.rename(taken)
    if not taken.exists():
        yield b""
        return
    with open(os.open(taken, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
        yield stream.read(2 * _MOST_BYTES) or b""
    taken.unlink()
