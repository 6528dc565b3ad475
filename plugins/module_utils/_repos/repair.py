"""Mending the modes of gpugate's folders, and the repos' sockets."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from .._access.pool.claims import claims_path
from .._base import paths
from .._base.changes import Changes
from .._base.duty import Again
from .._declare.stored import HostConfig
from .._system import systemd, unit_names
from .accounts import find_group

_MOST, _ALL_ENTER, _GATE_MODE = 0o755, 0o555, 0o660
_GROUPS = Path("/etc/group")
_LOOK_SECONDS, _RETRY_SECONDS, _SETTLE_SECONDS = 300.0, 5.0, 2.0


def align_folder_modes(config: HostConfig, changes: Changes) -> None:
    """Whoever can write one of these can grant cards. An operator may close any but the sockets' to readers."""
    keep_folder_modes(changes)
    for repo in config.repos:
        _align_folder(paths.repo_config_dir(repo), paths.REPO_CONFIG_FILES, changes)


def keep_folder_modes(changes: Changes) -> Again:
    """The duty, for the folders that all repos share."""
    stores = (paths.LEDGER.name, claims_path(paths.LEDGER).name)
    _align(paths.RUN_DIR, _ALL_ENTER, changes)
    files = [
        paths.RUN_DIR,
        *_align_folder(paths.STATE_DIR, stores, changes),
        *_align_folder(paths.CONFIG_DIR, [paths.HOST_CONFIG.name], changes),
        *_align_folder(paths.repo_config_dir(""), [], changes),
    ]
    return Again(_LOOK_SECONDS, files=files, settle_seconds=_SETTLE_SECONDS)


def keep_sockets_and_modes(repo: str, changes: Changes) -> Again:
    """The duty, for one repo. People tidy up /run."""
    files = _align_folder(paths.repo_config_dir(repo), paths.REPO_CONFIG_FILES, changes)
    align_sockets([repo], changes)
    files += [paths.gate_socket(repo), paths.engine_socket(repo), _GROUPS]
    return Again(_RETRY_SECONDS if changes.warnings else _LOOK_SECONDS, files=files, settle_seconds=_SETTLE_SECONDS)


def _align_folder(folder: Path, names: Iterable[str], changes: Changes) -> list[Path]:
    """Return what was looked at. The folder comes first, so that nobody can put a link in a file's place meanwhile."""
    _align(folder, 0, changes)
    files = [folder / name for name in names]
    for file in files:
        if not file.is_symlink():
            _align(file, 0, changes)
    return [folder, *files]


def _align(path: Path, least: int, changes: Changes) -> None:
    with contextlib.suppress(FileNotFoundError):
        status = path.stat()
        wanted = status.st_mode & _MOST | least
        if (status.st_uid, status.st_mode & 0o777) != (os.geteuid(), wanted):
            changes.do(f"give {path} to root, with mode {wanted:o}", _restore, path, wanted)


def _restore(path: Path, mode: int) -> None:
    os.chown(path, os.geteuid(), -1)
    path.chmod(mode)


def align_sockets(repos: Iterable[str], changes: Changes) -> None:
    for repo in repos:
        files = dict(zip(unit_names.sockets(repo), (paths.gate_socket(repo), paths.engine_socket(repo))))
        gone = [unit for unit, file in files.items() if not file.is_socket()]
        with changes.warning_of(f"Repo {repo} cannot be reached."):
            # A socket that is stopped has no file either, and may have been stopped on purpose.
            listening = systemd.running_units(*gone) if gone else set()
            # One that a run has started meanwhile has its file by now.
            if broken := [unit for unit in gone if unit in listening and not files[unit].is_socket()]:
                changes.do(f"restart {' '.join(broken)}", systemd.try_restart, *broken)
            elif not gone and (group := find_group(repo)):
                status = paths.gate_socket(repo).stat()
                if (status.st_gid, stat.S_IMODE(status.st_mode)) != (group.gr_gid, _GATE_MODE):
                    changes.do(f"give its socket to {group.gr_name}", _give, paths.gate_socket(repo), group.gr_gid)


def _give(socket: Path, gid: int) -> None:
    os.chown(socket, 0, gid)
    socket.chmod(_GATE_MODE)
