"""The processes in a repo's slice, read from the kernel. This works with no bus, as during a shutdown."""

from __future__ import annotations

import contextlib
from pathlib import Path

from . import unit_names

_SLICES = Path("/sys/fs/cgroup/gpugate.slice")


def processes(repo: str, units: str) -> list[int]:
    """Return the processes of the units that match a glob."""
    pids: list[int] = []
    # A cgroup can go while it is read.
    with contextlib.suppress(OSError):
        for listing in (_SLICES / unit_names.slice_of(repo)).glob(f"{units}/**/cgroup.procs"):
            with contextlib.suppress(OSError):
                pids += map(int, listing.read_text().split())
    return pids
