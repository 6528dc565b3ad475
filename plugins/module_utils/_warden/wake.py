"""Bringing back what has a restart policy: the daemons at boot, and each job once its card is there."""

from __future__ import annotations

import functools
import time

from .._access.outages import outage_files
from .._access.revival import Reviver
from .._base import paths
from .._declare.stored import read_host_config
from .._system import systemd, unit_names
from .._system.engine.files import has_services
from .duty import LOOK_SECONDS, attempt

# Reading every container's files is too much for each turn.
_RECHECK_SECONDS = 10.0


def wake_repos() -> None:
    """Only a running daemon honours restart policies."""
    config = read_host_config()
    for repo in config.repos:
        if has_services(config.engine_data(repo)):
            systemd.systemctl("start", "--no-block", unit_names.engine(repo))


def revive_jobs() -> None:
    reviver, seen, due = Reviver(), None, 0.0

    def take_turn() -> None:
        nonlocal seen, due
        evidence = (paths.GRANTS, paths.CDI_DIR, *outage_files(paths.STATE_DIR))
        marks = [path.stat().st_mtime_ns for path in evidence if path.exists()]
        if marks != seen or time.monotonic() >= due:
            seen, due = marks, time.monotonic() + _RECHECK_SECONDS
            # Asking a stopped daemon would start it.
            running = systemd.running_units(unit_names.engine("*"))
            for repo in read_host_config().repos:
                if unit_names.engine(repo) in running:
                    attempt(functools.partial(reviver.revive, repo))

    while True:
        attempt(take_turn)
        time.sleep(LOOK_SECONDS)
