"""Keeping the data root `nosuid,nodev`.

Root in a container can leave a setuid program or a device node in the workspace, for a member's shell to use.
"""

from __future__ import annotations

import os

from ..._base import paths
from ..._base.changes import Changes
from ..._base.commands import run
from ..._base.files import locked_unless, read_text, write_atomically
from ..._declare.stored import HostConfig
from ..._system.mounts import Mounts, mounts_below, point_of, read_mounts

# Tells our mount from one of the operator's. Like the mount, it ends with the boot and outlasts a deleted RUN_DIR.
SEAL_MARKER = paths.RUN_DIR.with_name("gpugate.sealed")
_SEAL = os.ST_NOSUID | os.ST_NODEV


def align_data_root(config: HostConfig, changes: Changes) -> None:
    with locked_unless(changes.check_mode, paths.PLUMBING_LOCK):
        if config.repos and lacks_seal(config.data_root):
            changes.do(f"mount {config.data_root} nosuid,nodev", seal, config.data_root)
        mounts = read_mounts()
        for repo in config.repos:
            seal_mounts(config, repo, mounts, changes)


def seal_mounts(config: HostConfig, repo: str, mounts: Mounts, changes: Changes) -> None:
    """The data root's options do not reach the operator's own mounts in it."""
    workspace, in_data_root = str(config.workspace(repo)), mounts_below(config.data_root, mounts)
    for point in filter(in_data_root.__contains__, (point_of(workspace, mounts), *mounts_below(workspace, mounts))):
        options = mounts[point].options
        if not ({"nosuid", "nodev"} <= set(options) or "ro" in options or mounts[point].filesystem == "autofs"):
            remount = ("mount", "--options", "remount,bind,nosuid,nodev", "--", point)
            changes.do(f"mount {point} nosuid,nodev", run, *remount)


def lacks_seal(folder: str) -> bool:
    return os.path.isdir(folder) and os.statvfs(folder).f_flag & _SEAL != _SEAL


def seal(data_root: str) -> None:
    run("mount", "--rbind", "--options", "nosuid,nodev", "--", data_root, data_root)
    write_atomically(SEAL_MARKER, data_root)


def sealed_by_us() -> str | None:
    return read_text(SEAL_MARKER)


def unseal(data_root: str) -> None:
    if not lacks_seal(data_root):
        # Private first, or the unmount would spread to the operator's own mounts below it.
        run("mount", "--make-rprivate", "--", data_root)
        run("umount", "--lazy", "--", data_root)
    SEAL_MARKER.unlink(missing_ok=True)
