"""The record of what the gate decided: one JSON line each for the journal, and counters for metrics."""

from __future__ import annotations

import json
import os
import threading
from pathlib import Path

from .._common.errors import GpugateError
from .counters import count_one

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
        try:
            with self._counting:
                count_one(counter, path)
        except (OSError, GpugateError) as error:
            self.log("error", message=f"Cannot count in {path}: {error}")
