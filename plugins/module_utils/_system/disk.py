"""The part of a disk that pulls, loads and builds must leave to running jobs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from .._base.text import human_size

_SHARE, _LARGEST_RESERVE = 20, 100 * 2**30


class Room(NamedTuple):
    size: int
    free: int
    reserve: int

    @property
    def is_short(self) -> bool:
        return self.free < self.reserve

    @property
    def is_running_out(self) -> bool:
        return self.free < self.reserve // 2

    def describe(self) -> str:
        return f"has {human_size(self.free)} free, and the last {human_size(self.reserve)} are kept for running jobs"


def room_at(path: Path, reserve: int | None = None) -> Room | None:
    """Return None where that cannot be told. What the filesystem keeps back is no part of its size, as for `df`."""
    try:
        disk = os.statvfs(path)
    except OSError:
        return None
    size = (disk.f_blocks - disk.f_bfree + disk.f_bavail) * disk.f_frsize
    return Room(size, disk.f_bavail * disk.f_frsize, reserve or min(size // _SHARE, _LARGEST_RESERVE))
