"""The record of what the gate decided: one JSON line each for the journal, and counters for metrics."""

from __future__ import annotations

import json
import os
import threading
from pathlib import Path

from .._common.errors import GpugateError
from .._common.files import locked, read_text, to_json, write_atomically

_COUNTERS = ("refusals", "admitted_devices")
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

    def count(self, counter: str, path: Path) -> None:
        """The file is the only state, so that counts carry across restarts and through a reload's two processes."""
        try:
            with self._counting, locked(path.with_suffix(".lock"), timeout=1):
                counts = _read_counts(path)
                counts[counter] += 1
                write_atomically(path, to_json({"format": 1, **counts}))
        except (OSError, GpugateError) as error:
            self.log("error", message=f"Cannot count in {path}: {error}")


def _read_counts(path: Path) -> dict[str, int]:
    try:
        recorded = json.loads(read_text(path) or "")
        return {name: int(recorded[name]) for name in _COUNTERS}
    except (ValueError, KeyError, TypeError):
        return dict.fromkeys(_COUNTERS, 0)
