"""Lowering a memory limit. The kernel kills until a cgroup fits, so a limit that its jobs do not fit has to wait."""

from __future__ import annotations

from dataclasses import replace

from ..._common.changes import Changes
from ..._common.files import read_text
from ..._common.text import size_text
from ..._declaration.repos import Repo
from ..._enforcement.containers import all_containers
from ..._system.cgroups import cgroup_of

# For the code that the jobs run, which counts as cache, and for what they take between our look and the change.
_HEADROOM = 32 * 2**20


def spare_running_jobs(repo: Repo, changes: Changes) -> Repo:
    """Return the repo with the limit that it can have now.

    The unit file keeps the old one too, since systemd applies the file whenever a grant changes the fence.
    """
    cgroup = cgroup_of(repo.name)
    limit, current, statistics = (read_text(cgroup / f"memory.{name}") for name in ("max", "current", "stat"))
    if not (repo.memory_bytes and limit and current and statistics):
        return repo
    in_force, held = None if limit.strip() == "max" else int(limit), held_bytes(int(current), statistics)
    if not would_kill(repo.memory_bytes, in_force, held):
        return repo
    names = ", ".join(holder.container for holder in all_containers(repo.name)) or "none; see the repo's /dev/shm"
    changes.warnings.append(
        f"Repo {repo.name} holds {size_text(held)} of memory, so lowering its limit to {size_text(repo.memory_bytes)} "
        f"would kill a job (running: {names}). The new limit waits, and the repo keeps "
        f"{size_text(in_force) if in_force else 'having none'}. Run site.yml again when it holds less."
    )
    return replace(repo, memory_bytes=in_force)


def would_kill(wanted: int, in_force: int | None, held: int) -> bool:
    return (in_force is None or wanted < in_force) and held + _HEADROOM > wanted


def held_bytes(current: int, statistics: str) -> int:
    """Return what the kernel could not free without swap. Files in /dev/shm are not among the caches."""
    figures = dict(line.split() for line in statistics.splitlines())
    return current - sum(int(figures.get(cache, 0)) for cache in ("active_file", "inactive_file", "slab_reclaimable"))
