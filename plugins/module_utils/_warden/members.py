"""Following the groups that repos take their members from."""

from __future__ import annotations

import time
from functools import partial

from .._access.host import WARDEN_ACCOUNT, Host
from .._base import paths
from .._base.changes import Changes
from .._base.files import locked
from .._declare.stored import read_host_config
from .._repos.members import follow_directory
from .duty import Mender, attempt

_PAUSE_SECONDS = 15.0


def keep_members() -> None:
    host = Host(WARDEN_ACCOUNT)
    menders: dict[str, Mender] = {}

    def mend(repo: str, changes: Changes) -> None:
        # A slow directory is waited for without the lock, which is needed only for a change.
        preview = Changes(check_mode=True)
        follow_directory(repo, read_host_config(), host, preview)
        if preview.actions:
            with locked(paths.REPOS_LOCK):
                if repo in (config := read_host_config()).repos:
                    follow_directory(repo, config, host, changes)

    def take_turn() -> None:
        for repo in read_host_config().repos:
            # A repo that is being removed loses its socket first.
            if paths.gate_socket(repo).exists():
                menders.setdefault(repo, Mender()).mend(partial(mend, repo))

    while True:
        attempt(take_turn)
        time.sleep(_PAUSE_SECONDS)
