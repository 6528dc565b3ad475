"""The processes in a repo's slice, read from the kernel. This works with no bus, as during a shutdown."""

from __future__ import annotations

import contextlib
import errno
from pathlib import Path

from . import unit_names

_SLICES = Path("/sys/fs/cgroup/gpugate.slice")
_GATES = Path(r"/sys/fs/cgroup/system.slice/system-gpugate\x2dgate.slice")


def processes(repo: str, units: str) -> list[int]:
    """Return the processes of the units that match a glob."""
    pids: list[int] = []
    # A cgroup can go while it is read.
    with contextlib.suppress(OSError):
        for listing in (_SLICES / unit_names.slice_of(repo)).glob(f"{units}/**/cgroup.procs"):
            with contextlib.suppress(OSError):
                pids += map(int, listing.read_text().split())
    return pids


def gate_processes(repo: str) -> list[int]:
    """Return those that are inside the gate's sandbox. One that is still setting it up has systemd's name."""
    pids = []
    with contextlib.suppress(OSError):
        for pid in (_GATES / unit_names.gate(repo) / "cgroup.procs").read_text().split():
            pids += [int(pid)] if b"gate.pyz" in Path(f"/proc/{pid}/cmdline").read_bytes() else []
    return pids


def container_start(repo: str, container_id: str) -> int | None:
    """Return the number of a running container's cgroup, which is new at each start."""
    cgroup = _SLICES / unit_names.slice_of(repo) / unit_names.scope(container_id)
    try:
        return cgroup.stat().st_ino if "populated 1" in (cgroup / "cgroup.events").read_text() else None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENODEV):
            return None
        raise


def containers(repo: str) -> dict[str, int]:
    """Return the `container_start` of each of the repo's running containers, by its id."""
    scopes = (_SLICES / unit_names.slice_of(repo)).glob(unit_names.scope("*"))
    ids = sorted(unit_names.container_of_scope(scope.name) for scope in scopes)
    return {container_id: start for container_id in ids if (start := container_start(repo, container_id))}
