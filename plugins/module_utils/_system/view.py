"""Showing the host's folders to a repo's daemon as they are now, while its containers run."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from .._base import paths
from .._base.changes import Changes
from .._base.files import read_text
from . import unit_names
from .cgroups import processes
from .mounts import Mounts, Namespace, mounts_below


def view_pid(repo: str) -> int | None:
    """Return the process that holds the repo's namespaces, if they exist."""
    pids = processes(repo, unit_names.view(repo))
    try:
        # While the unit starts or stops, its cgroup holds other processes, in other namespaces.
        return next((pid for pid in pids if Path(f"/proc/{pid}/comm").read_text() == "sleep\n"), None)
    except OSError:
        return None


def view_of(repo: str) -> Namespace | None:
    pid = view_pid(repo)
    return Namespace(unit_names.view(repo), pid) if pid else None


def shared_directories() -> list[str]:
    """Return the folders that every repo's daemon sees, such as those with NVIDIA's sockets."""
    return [line for line in (read_text(paths.SHARED_DIRECTORIES) or "").splitlines() if line.startswith("/")]


def show_folders(view: Namespace, folders: Sequence[str], changes: Changes, writable: bool = False) -> None:
    for folder in folders:
        with changes.warning_of(f"{view.unit} cannot see {folder}."):
            if view.lacks(folder) or (writable and view.cannot_write(folder)):
                changes.do(f"show {folder} to {view.unit}", view.show, folder, None, writable)


def show_mounts_below(
    view: Namespace, folder: str, on_host: Mounts, changes: Changes, writable: bool = False, spare: Sequence[str] = ()
) -> None:
    """Most arrive by themselves. Those under a hidden tree that were there before it was shown do not."""
    wanted = mounts_below(folder, on_host)
    with changes.warning_of(f"{view.unit} cannot see all the mounts below {folder}."):
        for point in sorted(set(mounts_below(folder, view.mounts())) - {*wanted, *spare}, reverse=True):
            changes.do(f"hide {point} from {view.unit}", view.hide, point)
        seen = view.mounts() if wanted else {}
        for point, mount in wanted.items():
            # Binding an automount point would mount the share behind it.
            if seen.get(point) != mount and mount.filesystem != "autofs":
                changes.do(f"show {point} to {view.unit}", view.show, point, None, writable)
                seen = view.mounts()
