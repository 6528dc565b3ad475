"""Keeping the repos within reach. Other tools flush every table, DHCP changes resolvers, and people tidy up /run."""

from __future__ import annotations

import time

from .._base import paths
from .._base.changes import Changes
from .._base.files import locked
from .._declare.stored import read_host_config
from .._repos.network.align import align_network
from .._repos.repair import align_folder_modes, align_sockets
from .duty import Mender

_PAUSE_SECONDS = 5.0


def keep_network() -> None:
    mender = Mender()
    while True:
        mender.mend(align_network)
        time.sleep(_PAUSE_SECONDS)


def keep_sockets() -> None:
    def mend(changes: Changes) -> None:
        preview = Changes(check_mode=True)
        align_folder_modes(read_host_config(), changes)
        align_sockets(read_host_config().repos, preview)
        if preview.actions:
            # A run that is removing a repo has the say.
            with locked(paths.REPOS_LOCK):
                align_sockets(read_host_config().repos, changes)

    mender = Mender()
    while True:
        time.sleep(_PAUSE_SECONDS)
        mender.mend(mend)
