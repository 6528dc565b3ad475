"""Telling gpugate's files from other people's, at paths that the operator chooses or that another program may use."""

from __future__ import annotations

import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from .errors import GpugateError

HEADER = "# Written by gpugate.host. The next run undoes any edit.\n"
_BYTES_TO_JUDGE = 1 << 20


class FileKind(NamedTuple):
    what: str
    # What every release writes at the start of such a file, so that one that was cut short is known too.
    beginning: str
    cure: str

    def is_at(self, path: Path) -> bool:
        if not (os.path.lexists(path) and stat.S_ISREG(path.lstat().st_mode)):
            return False
        with open(path, encoding="utf-8", errors="replace") as stream:
            return re.match(self.beginning, stream.read(_BYTES_TO_JUDGE), re.DOTALL) is not None

    def obstacle(self, path: Path) -> str | None:
        """Say why such a file must not be written at `path`. An empty file there holds nothing to lose."""
        if not os.path.lexists(path) or self.is_at(path):
            return None
        status = path.lstat()
        if stat.S_ISREG(status.st_mode) and not status.st_size:
            return None
        found = {stat.S_IFDIR: "a folder", stat.S_IFLNK: "a symlink"}.get(stat.S_IFMT(status.st_mode), "a file")
        return f"{path} is {found}, and not {self.what}, so it is left alone. {self.cure}"

    def require_room(self, path: Path) -> None:
        if obstacle := self.obstacle(path):
            raise GpugateError(obstacle)


INVENTORY = FileKind(
    "gpugate's inventory",
    # The second form is for a file that somebody has reformatted.
    r'\{\n  "cdi_devices": \[|\s*\{(?=.*"format":)(?=.*"recorded_at":)(?=.*"cdi_devices":)',
    "Set gpugate_inventory_path to a file of its own, or move that away.",
)
METRICS = FileKind(
    "gpugate's metrics", "# HELP gpugate_", "Set gpugate_metrics_file to a file of its own, or move that away."
)
LOGIN_FILE = FileKind("a file of gpugate's", re.escape(HEADER), "Move it away.")
COMMAND = FileKind("gpugate's command", re.escape(f"#!/bin/sh\n{HEADER}"), "Move it away.")
