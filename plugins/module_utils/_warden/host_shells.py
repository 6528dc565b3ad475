"""Following the members and the nodes, which a driver makes anew whenever it loads."""

from __future__ import annotations

from pathlib import Path

from .._repos.host_shells import align_host_shells
from .._system.inotify import FolderWatch
from .duty import LOOK_SECONDS, Mender


def keep_shells_off_cards() -> None:
    watch, mender = FolderWatch(), Mender()
    while True:
        mender.mend(align_host_shells)
        watch.sleep(map(Path, ("/dev", "/dev/dri", "/dev/nvidia-caps")), LOOK_SECONDS)
