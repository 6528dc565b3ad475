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

# Tells our mount from one of the operator's. Like the mount, it ends with the boot and outlasts a deleted RUN_DIR.
SEAL_MARKER = paths.RUN_DIR.with_name("gpugate.sealed")
_SEAL = os.ST_NOSUID | os.ST_NODEV


def align_data_root(config: HostConfig, changes: Changes) -> None:
    with locked_unless(changes.check_mode, paths.PLUMBING_LOCK):
        if config.repos and lacks_seal(config.data_root):
            changes.do(f"mount {config.data_root} nosuid,nodev", seal, config.data_root)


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
