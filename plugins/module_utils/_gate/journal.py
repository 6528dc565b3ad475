"""The record of what a gate decided: lines for the journal, counters, and who asked to start, stop or remove what."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._base.codec import read_document
from .._base.errors import GpugateError
from .._base.files import locked, to_json, write_atomically

COUNTERS = ("refusals", "admitted_devices")
_FORMAT = 1
_CURE = "Remove it, and the gate counts from zero."


def read_counters(path: Path) -> dict[str, int]:
    # A gate that has counted nothing has no file.
    document = read_document(path, _FORMAT, _CURE) or dict.fromkeys(COUNTERS, 0)
    if not all(isinstance(document.get(name), int) for name in COUNTERS):
        raise GpugateError(f"{path} is unreadable (a count is missing). {_CURE}")
    return {name: document[name] for name in COUNTERS}


def count_one(counter: str, path: Path) -> None:
    with locked(path.with_suffix(".lock"), timeout=1):
        try:
            counts = read_counters(path)
        except GpugateError:
            counts = dict.fromkeys(COUNTERS, 0)
        write_atomically(path, to_json({"format": _FORMAT, **counts, counter: counts[counter] + 1}))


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


_STDERR = 2


class Journal:
    def __init__(self, repo: str, descriptor: int = _STDERR) -> None:
        self._repo = repo
        self._descriptor = descriptor
        self._counting = threading.Lock()

    def log(self, event: str, **fields: object) -> None:
        line = json.dumps({"event": event, "repo": self._repo, **fields}) + "\n"
        try:
            os.write(self._descriptor, line.encode())
        except OSError:
            return  # There is nowhere left to say so.

    def record(self, actions: Sequence[Mapping[str, Any]], counters_path: Path) -> None:
        """Say who asks for what. A start has its own line in the journal, where it takes a card."""
        for action in actions:
            if action["action"] != "start":
                self.log("asked", **action)
        try:
            add_requests(actions, counters_path)
        except (OSError, GpugateError) as error:
            self.log("error", message=f"Cannot record a request beside {counters_path}: {error}")

    def count(self, counter: str, path: Path) -> None:
        try:
            with self._counting:
                count_one(counter, path)
        except (OSError, GpugateError) as error:
            self.log("error", message=f"Cannot count in {path}: {error}")
