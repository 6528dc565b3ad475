"""The processes in a repo's slice, read from the kernel. This works with no bus, as during a shutdown."""

from __future__ import annotations

import contextlib
import errno
from pathlib import Path

from . import unit_names

_SLICES = Path("/sys/fs/cgroup/gpugate.slice")
_GATES = Path(r"/sys/fs/cgroup/system.slice/system-gpugate\x2dgate.slice")


def all_repos_cgroup() -> Path:
    return _SLICES


def cgroup_of(repo: str) -> Path:
    return _SLICES / unit_names.slice_of(repo)


def jobs_cgroup(repo: str) -> Path:
    return cgroup_of(repo) / unit_names.jobs_slice(repo)


def container_parents(repo: str) -> tuple[Path, Path]:
    """A folder comes into one of these when a container starts, and leaves it when the container has ended."""
    return cgroup_of(repo), jobs_cgroup(repo)


def processes(repo: str, units: str) -> list[int]:
    """Return the processes of the units that match a glob."""
    pids: set[int] = set()
    for parent in container_parents(repo):
        # A cgroup can go while it is read.
        with contextlib.suppress(OSError):
            for listing in parent.glob(f"{units}/**/cgroup.procs"):
                with contextlib.suppress(OSError):
                    pids.update(map(int, listing.read_text().split()))
    return sorted(pids)


def container_cgroup(repo: str, container_id: str) -> Path:
    nested = jobs_cgroup(repo) / unit_names.scope(container_id)
    return nested if nested.exists() else cgroup_of(repo) / nested.name


def gate_cgroup(repo: str) -> Path:
    return _GATES / unit_names.gate(repo)


def gate_processes(repo: str) -> list[int]:
    """Return those that are inside the gate's sandbox. One that is still setting it up has systemd's name."""
    pids = []
    with contextlib.suppress(OSError):
        for pid in (gate_cgroup(repo) / "cgroup.procs").read_text().split():
            pids += [int(pid)] if b"gate.pyz" in Path(f"/proc/{pid}/cmdline").read_bytes() else []
    return pids


def container_start(repo: str, container_id: str) -> int | None:
    """Return the number of a running container's cgroup, which is new at each start."""
    cgroup = container_cgroup(repo, container_id)
    try:
        return cgroup.stat().st_ino if "populated 1" in (cgroup / "cgroup.events").read_text() else None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENODEV):
            return None
        raise


def containers(repo: str) -> dict[str, int]:
    """Return the `container_start` of each of the repo's running containers, by its id."""
    scopes = [*cgroup_of(repo).glob(unit_names.scope("*")), *jobs_cgroup(repo).glob(unit_names.scope("*"))]
    ids = sorted(unit_names.container_of_scope(scope.name) for scope in scopes)
    return {container_id: start for container_id in ids if (start := container_start(repo, container_id))}
