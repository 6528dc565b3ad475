"""Whose a process is. Its cgroup tells, since nothing inside a container can leave that."""

from __future__ import annotations

import pwd
import re
from dataclasses import replace
from pathlib import Path

from ..._system import unit_names
from ..detect.machine import attribute, table
from .sample import Process

# From the root, since any account can make a cgroup of such a name below its own.
_IN_A_REPO = re.compile(r"0::/gpugate\.slice/(gpugate-[^/]+\.slice)(?:/gpugate-[^/]+\.slice)?(?:/(.*))?")
_CONTAINER = re.compile(r"docker-([0-9a-f]{64})\.scope(?:/.*)?")
_ON_THE_MACHINES_DOCKER = "0::/system.slice/"


def locate(process: Process, proc: Path) -> Process | None:
    """Return None for one that has ended."""
    folder = proc / str(process.pid)
    cgroup = next((line for line in attribute(folder / "cgroup").splitlines() if line.startswith("0::")), None)
    if cgroup is None:
        return None
    in_repo = _IN_A_REPO.fullmatch(cgroup)
    container = _CONTAINER.fullmatch((in_repo[2] or "") if in_repo else cgroup.removeprefix(_ON_THE_MACHINES_DOCKER))
    return replace(
        process,
        name=attribute(folder / "comm"),
        repo=unit_names.repo_of_slice(in_repo[1]) if in_repo else None,
        container=container[1][:12] if container else None,
        container_id=container[1] if container else None,
        # In a container the uid is the image's choice, and names nobody on the host.
        account=None if in_repo or container else _account(folder),
    )


def _account(folder: Path) -> str | None:
    uid = table(folder / "status", ":").get("Uid", "").partition("\t")[0]
    try:
        return pwd.getpwuid(int(uid)).pw_name
    except (KeyError, ValueError):
        return uid or None
