"""The record of what the gate decided: one JSON line each for the journal, and counters for metrics."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._common.errors import GpugateError
from .counters import count_one
from .requests_log import add_requests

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
