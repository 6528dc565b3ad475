"""Restarting a daemon whose Docker has been upgraded, since upgrades are often unattended.

A repo's containers run on through its daemon's restart, but attached sessions and builds are cut.
"""

from __future__ import annotations

import time
from dataclasses import dataclass

from .._base import paths
from .._base.changes import Changes
from .._base.commands import run
from .._base.duty import Again, fingerprint
from .._system import systemd, unit_names
from .._system.cgroups import engine_cgroup, processes
from .._system.engine.programs import DAEMON_PROGRAMS, breaks_starts, installed_files, programs_run, replaced_programs
from .._system.machine import packages_are_being_installed

_PENDING_SECONDS = 3.0
_REST_SECONDS = 600.0


@dataclass(frozen=True)
class PendingUpgrade:
    """What is known of a daemon whose programs have been replaced."""

    packages_are_busy: bool
    new_programs_run: bool
    breaks_starts: bool
    has_clients: bool

    @property
    def obstacle(self) -> str | None:
        if self.packages_are_busy:
            return "once the package manager has finished"
        if not self.new_programs_run:
            return f"once {' and '.join(DAEMON_PROGRAMS)} run again; reinstall their packages"
        if self.has_clients and not self.breaks_starts:
            return "once no client is connected"
        return None


def pending_upgrade(repo: str) -> PendingUpgrade | None:
    replaced = replaced_programs(processes(engine_cgroup(repo)))
    if not replaced:
        return None
    return PendingUpgrade(
        packages_are_busy=packages_are_being_installed(),
        new_programs_run=programs_run(),
        breaks_starts=breaks_starts(replaced),
        has_clients=is_in_use(repo),
    )


def describe_wait(repo: str, obstacle: str) -> str:
    return f"The daemon of repo {repo} still runs the Docker from before an upgrade. The warden restarts it {obstacle}."


def is_in_use(repo: str) -> bool:
    return has_clients(repo, run("ss", "--unix", "--no-header", "state", "established").stdout)


def has_clients(repo: str, socket_table: str) -> bool:
    """Read what `ss` prints. A socket with no peer is one that its server never closed."""
    sockets = {str(paths.gate_socket(repo)), str(paths.engine_socket(repo))}
    rows = (line.split() for line in socket_table.splitlines())
    return any(row[6] != "0" for row in rows if len(row) == 7 and row[3] in sockets)


class UpgradeFollower:
    """One repo's duty."""

    def __init__(self, repo: str) -> None:
        self._repo = repo
        self._installed: object = None
        self._retry_at = 0.0

    def take_turn(self, changes: Changes) -> Again:
        files = installed_files()
        before, self._installed = self._installed, fingerprint(files)
        # Programs that are copied in by hand come with no lock, so they must also have been at rest for a turn.
        if before != self._installed:
            self._retry_at = 0.0
            return Again(_PENDING_SECONDS)
        upgrade = pending_upgrade(self._repo) if time.monotonic() >= self._retry_at else None
        if upgrade and upgrade.obstacle:
            changes.warnings.append(describe_wait(self._repo, upgrade.obstacle))
            return Again(_PENDING_SECONDS)
        if upgrade:
            self._retry_at = time.monotonic() + _REST_SECONDS
            changes.do(
                "restart the daemon, since Docker was upgraded", systemd.try_restart, unit_names.engine(self._repo)
            )
        return Again(_REST_SECONDS, files=files)
