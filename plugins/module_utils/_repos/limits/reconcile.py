"""Putting the limits into the kernel.

A reload changes what systemd shows for a running slice, and nothing else. Setting any property of a unit makes systemd
apply them all.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ..._common.changes import Changes
from ..._common.files import read_text
from ..._declaration.repos import Repo
from ..._system import cgroups, systemd, unit_names
from ..._system.host_config import HostConfig
from ..units.slice_units import DAEMON_CPU_WEIGHT, all_tasks, cpu_percent, daemon_memory
from .shared_memory import align_shared_memory

_CONTROLLERS = Path("/sys/fs/cgroup/cgroup.controllers")
_UNSET = {"memory.max": "max", "cpu.max": "max 100000", "pids.max": "max", "cpu.weight": "100", "memory.low": "0"}


def align_limits(repos: Sequence[Repo], config: HostConfig, changes: Changes) -> None:
    controllers = (read_text(_CONTROLLERS) or "").split()
    for repo in repos:
        for controller, limit in {"memory": repo.memory_bytes, "cpu": repo.cpus, "pids": repo.pids}.items():
            if limit and controller not in controllers:
                changes.warnings.append(
                    f"The {controller} limit of repo {repo.name} does not act, since the kernel offers no {controller} "
                    "controller. Check that its command line has no cgroup_disable."
                )
        for cgroup, wanted in wanted_files(repo).items():
            _align(cgroup, {name: text for name, text in wanted.items() if name.split(".")[0] in controllers}, changes)
        align_shared_memory(repo.name, repo.memory_bytes, config, changes)


def wanted_files(repo: Repo) -> dict[Path, dict[str, str]]:
    """Return what the files of each cgroup are to hold."""
    own, page, percent = cgroups.cgroup_of(repo.name), os.sysconf("SC_PAGE_SIZE"), cpu_percent(repo)
    wanted: dict[Path, dict[str, object]] = {
        own: {
            "memory.max": (repo.memory_bytes or 0) // page * page,
            "cpu.max": percent and f"{percent * 1000} 100000",
            "pids.max": all_tasks(repo),
        },
        cgroups.jobs_cgroup(repo.name): {"pids.max": repo.pids},
        own / unit_names.engine(repo.name): {
            "cpu.weight": repo.cpus and DAEMON_CPU_WEIGHT,
            "memory.low": daemon_memory(repo) // page * page,
        },
    }
    return {cgroup: {name: str(files[name] or _UNSET[name]) for name in files} for cgroup, files in wanted.items()}


def _align(cgroup: Path, wanted: dict[str, str], changes: Changes) -> None:
    before = _differences(cgroup, wanted)
    if before and not changes.check_mode:
        systemd.systemctl("set-property", "--runtime", "--", cgroup.name, "MemoryAccounting=yes")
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
