"""Showing host folders inside a repo's mount namespace while its containers run."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ..._common import paths
from ..._common.commands import run
from ..._common.files import read_text
from ..._system import systemd, unit_names
from ..._system.cgroups import processes


def view_pid(repo: str) -> int | None:
    """Return the process that holds the repo's namespaces, if they exist."""
    pids = processes(repo, unit_names.view(repo))
    try:
        # While the unit starts or stops, its cgroup holds other processes, in other namespaces.
        return next((pid for pid in pids if Path(f"/proc/{pid}/comm").read_text() == "sleep\n"), None)
    except OSError:
        return None


def shared_directories() -> list[str]:
    """Return the folders that every repo's daemon sees, such as those with NVIDIA's sockets."""
    return [line for line in (read_text(paths.SHARED_DIRECTORIES) or "").splitlines() if line.startswith("/")]


def unseen(pid: int, folders: Iterable[str]) -> list[str]:
    """Return the folders that exist on the host, where the view has nothing or a former folder of that name."""
    return [folder for folder in folders if _identity(folder) not in (None, _identity(f"/proc/{pid}/root{folder}"))]


def show(repo: str, pid: int, folder: str) -> None:
    run("nsenter", f"--target={pid}", "--mount", "umount", "--lazy", "--", folder, check=False)
    systemd.systemctl("bind", "--mkdir", "--read-only", "--", unit_names.view(repo), folder)


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
