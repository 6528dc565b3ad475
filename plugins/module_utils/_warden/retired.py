"""Measuring the data of each retired repo: at once, and then daily."""

from __future__ import annotations

import time

from .._base import paths
from .._declare.stored import read_host_config
from .._repos.storage.repo_folder import measure, record_sizes, retired_names
from .._system.inotify import FolderWatch
from .duty import attempt

_PAUSE_SECONDS = 60.0
_FRESH_SECONDS = 24 * 3600


def measure_retired_repos() -> None:
    watch, measurer = FolderWatch(), Measurer()
    while True:
        attempt(measurer.take_turn)
        watch.sleep([paths.CONFIG_DIR], _PAUSE_SECONDS)


class Measurer:
    def __init__(self) -> None:
        self._sizes: dict[str, int | None] = {}
        self._due: dict[str, float] = {}

    def take_turn(self) -> None:
        config = read_host_config()
        self._due = {name: self._due.get(name, 0) for name in retired_names(config)}
        self._sizes = {name: self._sizes.get(name) for name in self._due}
        record_sizes(self._sizes)
        for name, due in self._due.items():
            if time.monotonic() >= due:
                self._sizes[name] = measure(config.home(name))
                self._due[name] = time.monotonic() + _FRESH_SECONDS
                record_sizes(self._sizes)
