"""Showing each daemon the folders with NVIDIA's sockets, which are made anew whenever their service restarts."""

from __future__ import annotations

from pathlib import Path

from ..._repos.storage.reconcile import align_view
from ..._repos.storage.view import shared_directories
from ..._system.host_config import read_host_config
from ..._system.inotify import FolderWatch
from .duty import LOOK_SECONDS, attempt


def keep_folders_shared() -> None:
    def share() -> None:
        for repo in read_host_config().repos:
            align_view(repo, folders)

    watch = FolderWatch()
    while True:
        folders = shared_directories()
        attempt(share)
        watch.sleep({Path(folder).parent for folder in folders}, LOOK_SECONDS)
