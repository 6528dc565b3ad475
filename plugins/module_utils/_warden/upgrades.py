"""Restarting the daemons whose Docker has been upgraded, since upgrades are often unattended."""

from __future__ import annotations

import functools
import logging
import os
import time

from .._base.commands import find_program
from .._declare.stored import read_host_config
from .._repos.rollout import PROGRAMS, describe_wait, pending_upgrade, restart_daemon
from .duty import attempt

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 3.0
_RETRY_SECONDS = 600.0


def follow_upgrades() -> None:
    follower = UpgradeFollower()
    while True:
        attempt(follower.take_turn)
        time.sleep(_PAUSE_SECONDS)


class UpgradeFollower:
    def __init__(self) -> None:
        self._installed: list[int] = []
        self._said: dict[str, str] = {}
        self._retry_at: dict[str, float] = {}

    def take_turn(self) -> None:
        # Programs that are copied in by hand come with no lock, so they must also have been at rest for a turn.
        before, self._installed = self._installed, _installed_programs()
        if before != self._installed:
            self._retry_at.clear()
            return
        for repo in read_host_config().repos:
            attempt(functools.partial(self._follow, repo))

    def _follow(self, repo: str) -> None:
        upgrade = pending_upgrade(repo)
        if upgrade is None or time.monotonic() < self._retry_at.get(repo, 0):
            return
        if upgrade.obstacle is None:
            log.info("Restarting the daemon of repo %s, since Docker was upgraded. Its containers run on.", repo)
            self._retry_at[repo] = time.monotonic() + _RETRY_SECONDS
            self._said.pop(repo, None)
            restart_daemon(repo)
        elif self._said.get(repo) != upgrade.obstacle:
            log.warning("%s", describe_wait(repo, upgrade.obstacle))
            self._said[repo] = upgrade.obstacle


def _installed_programs() -> list[int]:
    found = map(find_program, (*PROGRAMS, "containerd-shim-runc-v2", "runc"))
    return [os.stat(program).st_ctime_ns for program in found if program]
