"""The modes of the folders that members must pass through, and of those that they must not write."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from .._common import paths
from .._common.changes import Changes
from .._grants.loans_file import LOANS_FILE
from .._grants.pool.claims import claims_path
from .._grants.pool.terms import terms_path
from .._system.host_config import HostConfig

_MOST, _ALL_ENTER = 0o755, 0o555


def align_folder_modes(config: HostConfig, changes: Changes) -> None:
    """Whoever can write one of these can grant cards. An operator may close any but the sockets' to readers."""
    stores = (paths.GRANTS.name, LOANS_FILE, claims_path(paths.GRANTS).name, terms_path(paths.GRANTS).name)
    own_files = {
        paths.STATE_DIR: stores,
        paths.CONFIG_DIR: (paths.HOST_CONFIG.name,),
        paths.repo_config_dir(""): (),
        **{paths.repo_config_dir(repo): paths.REPO_CONFIG_FILES for repo in config.repos},
    }
    _align(paths.RUN_DIR, _ALL_ENTER, changes)
    for folder, names in own_files.items():
        # The folder first, so that nobody can put a link in a file's place meanwhile.
        _align(folder, 0, changes)
        for name in names:
            if not (folder / name).is_symlink():
                _align(folder / name, 0, changes)


def closed_ways(config: HostConfig) -> Iterator[str]:
    """The data root and the folders above it may be the operator's, so they are only named."""
    data_root = Path(config.data_root)
    for folder in (*reversed(data_root.parents), data_root) if config.repos else ():
        with contextlib.suppress(OSError):
            if _is_for_root_alone(folder):
                yield f"Only root can enter {folder}, so no member reaches a workspace. Run `chmod o+x {folder}`."


def _is_for_root_alone(folder: Path) -> bool:
    status = folder.stat()
    if status.st_uid or status.st_mode & stat.S_IXOTH:
        return False
    return not (status.st_mode & stat.S_IXGRP and (status.st_gid or "system.posix_acl_access" in os.listxattr(folder)))


def _align(path: Path, least: int, changes: Changes) -> None:
    with contextlib.suppress(FileNotFoundError):
        status = path.stat()
        wanted = status.st_mode & _MOST | least
        if (status.st_uid, status.st_mode & 0o777) != (os.geteuid(), wanted):
            changes.do(f"give {path} to root, with mode {wanted:o}", _restore, path, wanted)


def _restore(path: Path, mode: int) -> None:
    os.chown(path, os.geteuid(), -1)
    path.chmod(mode)
