"""Bringing the mounts in line with the host's config. Ansible, the warden and each daemon call this."""

from __future__ import annotations

from collections.abc import Sequence

from ..._common import paths
from ..._common.files import locked, locked_unless
from ..._system.host_config import HostConfig
from . import data_root, view


def align_view(repo: str, folders: Sequence[str], check_mode: bool = False) -> list[str]:
    """Show the folders to the repo's daemon, if it has namespaces yet. Return those that it did not see."""
    pid = view.view_pid(repo)
    missing = view.unseen(pid, folders) if pid else []
    if pid and missing and not check_mode:
        with locked(paths.PLUMBING_LOCK):
            for folder in view.unseen(pid, missing):
                view.show(repo, pid, folder)
    return missing


def align_data_root(config: HostConfig, check_mode: bool = False) -> bool:
    """Return whether the data root lacked its seal."""
    with locked_unless(check_mode, paths.PLUMBING_LOCK):
        lacking = bool(config.repos) and data_root.lacks_seal(config.data_root)
        if lacking and not check_mode:
            data_root.seal(config.data_root)
    return lacking
