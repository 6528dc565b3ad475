"""Showing each daemon and gate the host's folders as they are now."""

from __future__ import annotations

import threading
import time
from functools import partial
from pathlib import Path

from .._base import paths
from .._base.changes import Changes
from .._declare.stored import read_host_config
from .._repos.storage.mounts import align_mounts
from .._system.inotify import FolderWatch
from .._system.view import shared_directories, show_folders, view_of
from .duty import LOOK_SECONDS, Mender, attempt

_PAUSE_SECONDS = 2.0


def keep_folders_shared() -> None:
    """Those with NVIDIA's sockets are made anew whenever their service restarts, and containers need them at once."""

    def share(changes: Changes) -> None:
        for view in filter(None, map(view_of, read_host_config().repos)):
            show_folders(view, folders, changes)

    watch, mender = FolderWatch(), Mender()
    while True:
        folders = shared_directories()
        mender.mend(share)
        watch.sleep({Path(folder).parent for folder in folders}, LOOK_SECONDS)


def keep_mounts() -> None:
    """Each repo gets a thread, so that one repo's dead file server holds up no other."""
    threads: dict[str, threading.Thread] = {}
    menders: dict[str, Mender] = {}

    def look() -> None:
        config = read_host_config()
        # A repo that is being removed loses its socket first.
        for repo in (repo for repo in config.repos if paths.gate_socket(repo).exists()):
            if repo not in threads or not threads[repo].is_alive():
                work = partial(align_mounts, repo, config)
                threads[repo] = threading.Thread(
                    target=menders.setdefault(repo, Mender()).mend, args=(work,), daemon=True
                )
                threads[repo].start()

    while True:
        attempt(look)
        time.sleep(_PAUSE_SECONDS)
