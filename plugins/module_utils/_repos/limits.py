"""A repo's limits on memory, CPUs, processes and shared memory: what its daemon needs, and setting them."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .._access.containers import all_containers
from .._base.changes import Changes
from .._base.commands import run
from .._base.files import read_text
from .._base.text import size_text
from .._declare.stored import HostConfig
from .._declare.variables import Repo
from .._system import cgroups, systemd, unit_names
from .._system.cgroups import cgroup_of
from .._system.engine.files import read_container
from .._system.view import View, view_of
from .units import DAEMON_CPU_WEIGHT, all_tasks, cpu_percent, daemon_memory

log = logging.getLogger(__name__)

# The kernel's default, which is no limit.
_ANY_NUMBER_OF_PAGES = 2**64 - 1 - 2**24
_SET_SEGMENT_PAGES = 'echo "$0" > /proc/sys/kernel/shmall'
# For the code that the jobs run, which counts as cache, and for what they take between our look and the change.
_HEADROOM = 32 * 2**20
_CONTROLLERS = Path("/sys/fs/cgroup/cgroup.controllers")
_DAEMON_OOM_ADJUSTMENT = "-8"
_UNSET = {"memory.max": "max", "cpu.max": "max 100000", "pids.max": "max", "cpu.weight": "100", "memory.low": "0"}


def align_shared_memory(repo: str, memory_bytes: int | None, config: HostConfig, changes: Changes) -> None:
    """It outlives its job and stays charged to the repo. If it filled the limit, no container could start to delete it.

    So /dev/shm gets half of the limit, as it gets half of a machine, and System V segments a quarter.
    """
    if not (view := view_of(repo)):
        return
    page = os.sysconf("SC_PAGE_SIZE")
    machine = os.sysconf("SC_PHYS_PAGES")
    pages = min(machine, memory_bytes // page if memory_bytes else machine) // 2
    found = os.statvfs(f"/proc/{view.pid}/root/dev/shm")
    # The machine's own figure drifts, by a few pages or by a balloon.
    if found.f_blocks == pages or (pages == machine // 2 and abs(found.f_blocks - pages) < pages // 100):
        return
    if pages < found.f_blocks and (obstacle := _obstacle(repo, config, found.f_blocks - found.f_bfree > pages)):
        if memory_bytes:
            changes.warnings.append(
                f"The /dev/shm of repo {repo} stays larger than half of its memory limit, since {obstacle}. "
                "It shrinks at a later run of site.yml, or at the next boot."
            )
        return
    segment_pages = pages // 2 if memory_bytes else _ANY_NUMBER_OF_PAGES
    description = f"give repo {repo} a /dev/shm of {size_text(pages * page)}"
    with changes.warning_of(f"The shared memory of repo {repo} does not follow its memory limit."):
        changes.do(description, _resize, view, pages * page, segment_pages)


def _obstacle(repo: str, config: HostConfig, holds_more: bool) -> str | None:
    """A program that has mapped a file dies when there is no room for a page of it."""
    running = (read_container(config.engine_data(repo), each) for each in cgroups.containers(repo))
    if users := [container.name for container in running if container.shares_ipc]:
        return f"containers are using it ({', '.join(users)})"
    return "its files take more than that" if holds_more else None


def _resize(view: View, size: int, segment_pages: int) -> None:
    run("nsenter", f"--target={view.pid}", "--mount", "mount", "--options", f"remount,size={size}", "/dev/shm")
    # Older kernels take this from the host's root alone, and newer ones from the repo's.
    setting = ("sh", "-c", _SET_SEGMENT_PAGES, str(segment_pages))
    if run("nsenter", f"--target={view.pid}", "--ipc", *setting, check=False).code:
        run("nsenter", *view.way_in(), *setting)


def prepare_limits(repo: str, config: HostConfig) -> None:
    """Run in the process that is about to become the daemon."""
    unit = unit_names.slice_of(repo)
    changes = Changes(check_mode=False)
    with changes.warning_of("The daemon starts with the shared memory that it had."):
        limit = systemd.show([unit], "MemoryMax")[unit]["MemoryMax"][0]
        align_shared_memory(repo, int(limit) if limit.isdigit() else None, config, changes)
    for warning in changes.warnings:
        log.error("%s", warning)
    _limit_processes(repo, config.repos[repo].pids, changes)
    # Unlike its successor, this file leaves 0 as the lowest that a container can give itself.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_adj").write_text(_DAEMON_OOM_ADJUSTMENT)


def _limit_processes(repo: str, pids: int | None, changes: Changes) -> None:
    """The daemon is outside of this limit, or a fork bomb would leave it no thread to stop the bomb with."""
    file, wanted = cgroups.jobs_cgroup(repo) / "pids.max", str(pids or _UNSET["pids.max"])
    if (found := (read_text(file) or wanted).strip()) != wanted:
        changes.do(f"change pids.max of the containers of {repo} from {found} to {wanted}", file.write_text, wanted)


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


def align_limits(repos: Sequence[Repo], config: HostConfig, changes: Changes) -> None:
    controllers = (read_text(_CONTROLLERS) or "").split()
    if "memory" in controllers:
        _apply_reserve(cgroups.all_repos_cgroup(), changes)
    for repo in repos:
        for controller, limit in {"memory": repo.memory_bytes, "cpu": repo.cpus, "pids": repo.pids}.items():
            if limit and controller not in controllers:
                changes.warnings.append(
                    f"The {controller} limit of repo {repo.name} does not act, since the kernel offers no {controller} "
                    "controller. Check that its command line has no cgroup_disable."
                )
        for cgroup, wanted in wanted_files(repo).items():
            _align(cgroup, {name: text for name, text in wanted.items() if name.split(".")[0] in controllers}, changes)
        _limit_processes(repo.name, repo.pids, changes)
        align_shared_memory(repo.name, repo.memory_bytes, config, changes)


def _apply_reserve(cgroup: Path, changes: Changes) -> None:
    """The slice may be left from before it had a limit. A drop-in of the operator's may lift that."""
    unlimited = {"memory.max": _UNSET["memory.max"]}
    if cgroup.is_dir() and not (changes.check_mode or _differences(cgroup, unlimited)):
        _apply_settings(cgroup)
        changes.actions += ["keep a reserve of memory for the host"] if _differences(cgroup, unlimited) else []


def _apply_settings(cgroup: Path) -> None:
    """A reload changes only what systemd shows for a running slice. Setting any property makes it apply them all."""
    systemd.systemctl("set-property", "--runtime", "--", cgroup.name, "MemoryAccounting=yes")


def wanted_files(repo: Repo) -> dict[Path, dict[str, str]]:
    """Return what the files of each cgroup are to hold."""
    own, page, percent = cgroups.cgroup_of(repo.name), os.sysconf("SC_PAGE_SIZE"), cpu_percent(repo)
    wanted: dict[Path, dict[str, object]] = {
        own: {
            "memory.max": (repo.memory_bytes or 0) // page * page,
            "cpu.max": percent and f"{percent * 1000} 100000",
            "pids.max": all_tasks(repo),
        },
        cgroups.engine_cgroup(repo.name): {
            "cpu.weight": repo.cpus and DAEMON_CPU_WEIGHT,
            "memory.low": daemon_memory(repo) // page * page,
        },
    }
    return {cgroup: {name: str(files[name] or _UNSET[name]) for name in files} for cgroup, files in wanted.items()}


def _align(cgroup: Path, wanted: dict[str, str], changes: Changes) -> None:
    before = _differences(cgroup, wanted)
    if before and not changes.check_mode:
        _apply_settings(cgroup)
    after = {} if changes.check_mode else _differences(cgroup, wanted)
    for name, found in before.items():
        if name in after:
            changes.warnings.append(
                f"{cgroup.name} has {name} {after[name]}, and the inventory asks for {wanted[name]}. "
                f"`systemctl cat {cgroup.name}` shows the drop-in that overrides it."
            )
        else:
            changes.actions.append(f"change {name} of {cgroup.name} from {found} to {wanted[name]}")


def _differences(cgroup: Path, wanted: dict[str, str]) -> dict[str, str]:
    """A unit that does not run gets its settings when it starts. A file is missing until a unit uses its controller."""
    found = {name: (read_text(cgroup / name) or _UNSET[name]).strip() for name in wanted} if cgroup.is_dir() else {}
    return {name: text for name, text in found.items() if text != wanted[name]}
