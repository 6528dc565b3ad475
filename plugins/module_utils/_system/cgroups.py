"""The processes in a repo's slice, read from the kernel. This works with no bus, as during a shutdown.

gpugate-REPO.slice/
    gpugate-engine@REPO.service/    the daemon and its shims
    gpugate-view@REPO.service/
        holder/                     the process that holds the repo's namespaces
        jobs/                       the daemon's own: a cgroup for each container, and those of builds
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
from pathlib import Path

from . import unit_names

_TOP = Path("/sys/fs/cgroup")
_SLICES = _TOP / "gpugate.slice"
_GATES = _TOP / r"system.slice/system-gpugate\x2dgate.slice"
_CONTAINER = re.compile("[0-9a-f]{64}")


def all_repos_cgroup() -> Path:
    return _SLICES


def cgroup_of(repo: str) -> Path:
    return _SLICES / unit_names.slice_of(repo)


def engine_cgroup(repo: str) -> Path:
    return cgroup_of(repo) / unit_names.engine(repo)


def holder_cgroup(repo: str) -> Path:
    return cgroup_of(repo) / unit_names.view(repo) / "holder"


def jobs_cgroup(repo: str) -> Path:
    """A folder comes into it when a container starts, and leaves it when the container has ended."""
    return holder_cgroup(repo).with_name("jobs")


def container_cgroup(repo: str, container_id: str) -> Path:
    return jobs_cgroup(repo) / container_id


def gate_cgroup(repo: str) -> Path:
    return _GATES / unit_names.gate(repo)


def parent_for_daemon(repo: str) -> str:
    return f"/{_SLICES.name}/{jobs_cgroup(repo).relative_to(_SLICES)}"


def processes(cgroup: Path) -> list[int]:
    """Return those in a cgroup and below it."""
    pids: set[int] = set()
    # A cgroup can go while it is read.
    with contextlib.suppress(OSError):
        for listing in cgroup.glob("**/cgroup.procs"):
            with contextlib.suppress(OSError):
                pids.update(map(int, listing.read_text().split()))
    return sorted(pids)


def gate_processes(repo: str) -> list[int]:
    """Return those that are inside the gate's sandbox. One that is still setting it up has systemd's name."""
    pids = []
    with contextlib.suppress(OSError):
        for pid in processes(gate_cgroup(repo)):
            pids += [pid] if b"gate.pyz" in Path(f"/proc/{pid}/cmdline").read_bytes() else []
    return pids


def start_of(cgroup: Path) -> int | None:
    """Return the number of a cgroup that has processes. A container's is new at each start."""
    try:
        return cgroup.stat().st_ino if "populated 1" in (cgroup / "cgroup.events").read_text() else None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENODEV):
            return None
        raise


def container_start(repo: str, container_id: str) -> int | None:
    return start_of(container_cgroup(repo, container_id))


def containers(repo: str) -> dict[str, int]:
    """Return the `container_start` of each of the repo's running containers, by its id."""
    ids = sorted(cgroup.name for cgroup in jobs_cgroup(repo).glob("*") if _CONTAINER.fullmatch(cgroup.name))
    return {container_id: start for container_id in ids if (start := container_start(repo, container_id))}


def container_cgroups(repo: str) -> dict[str, Path]:
    return {container_id: container_cgroup(repo, container_id) for container_id in containers(repo)}


def active_repos() -> list[str]:
    return sorted(filter(None, (unit_names.repo_of_slice(each.name) for each in _SLICES.glob("gpugate-*.slice"))))


def kill(cgroup: Path) -> None:
    """The kernel kills all at once, so forking is no escape."""
    with contextlib.suppress(FileNotFoundError), open(os.open(cgroup / "cgroup.kill", os.O_WRONLY), "w") as switch:
        switch.write("1")


def become_holder(repo: str) -> None:
    """A cgroup that hands controllers to those below it can have no process of its own."""
    holder_cgroup(repo).mkdir(exist_ok=True)
    (holder_cgroup(repo) / "cgroup.procs").write_text("0")
    view = holder_cgroup(repo).parent
    for controller in (view / "cgroup.controllers").read_text().split():
        # The kernel withholds `cpu` while a real-time process exists.
        with contextlib.suppress(OSError):
            (view / "cgroup.subtree_control").write_text(f"+{controller}")


def delegate_jobs(repo: str, owner: int) -> None:
    """The limits on `jobs` stay root's. To move a process there, the daemon must own the list of the slice too."""
    jobs = jobs_cgroup(repo)
    jobs.mkdir(exist_ok=True)
    files = (jobs / f"cgroup.{name}" for name in ("procs", "subtree_control", "threads"))
    for path in (jobs, *files, cgroup_of(repo) / "cgroup.procs"):
        os.chown(path, owner, owner)


def withdraw_controllers(repo: str) -> None:
    """A process on a lost card never dies, and systemd could otherwise not start the view again above it."""
    for listing in sorted(holder_cgroup(repo).parent.glob("**/cgroup.subtree_control"), key=lambda f: -len(f.parts)):
        with contextlib.suppress(OSError):
            listing.write_text(" ".join(f"-{controller}" for controller in listing.read_text().split()))
