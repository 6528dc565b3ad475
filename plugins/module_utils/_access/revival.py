"""Bringing back what has a restart policy: the daemons at boot, and each job once its card is there.

An engine tries such a start once, and then gives up. Before 28.2 it fails on every such job when it starts, because it
loads CDI too late.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence

from .._base import paths
from .._base.changes import Changes
from .._base.duty import Again
from .._base.errors import GpugateError
from .._base.times import utc_now
from .._base.wishes import own_wish
from .._cards.catalog import read_catalog
from .._cards.refresh import NVIDIA_SERVICE
from .._cards.staleness import misfits
from .._declare.stored import read_host_config
from .._system import cgroups, systemd, unit_names
from .._system.engine.api import ask
from .._system.engine.failures import blames_the_card
from .._system.engine.files import StoredContainer, has_services, read_containers
from .._system.engine.programs import installed_engine_version, restores_cdi_containers
from .._system.engine.specs import OwnSpecs
from .admission import read_admission

log = logging.getLogger(__name__)

# NVIDIA's unit has no time limit, and hangs with the driver.
_REFRESH_SECONDS = 20
_RETRY_SECONDS, _GLANCE_SECONDS = 60.0, 10.0
# An engine waits up to a minute before it restarts a job that has ended.
_AFTERMATH_SECONDS = 90.0


def await_fresh_spec(repo: str) -> None:
    """Give NVIDIA's unit a moment, before an engine starts jobs by itself on the last boot's spec."""
    if restores_cdi_containers() and _restarting_jobs(repo):
        deadline = time.monotonic() + _REFRESH_SECONDS
        while time.monotonic() < deadline and _is_spec_being_made():
            time.sleep(0.5)


def failed_on_its_card(job: StoredContainer) -> bool:
    """A job that somebody stopped has no error, and one that never ran is its owner's to start."""
    return job.has_run and not job.is_running and blames_the_card(job.error)


class Reviver:
    """One repo's duty."""

    def __init__(self, repo: str) -> None:
        self._repo, self._has_woken = repo, False
        self._signs: object = None
        self._look_until = 0.0
        # When each start that failed is tried again, and why it failed.
        self._failures: dict[str, tuple[float, str]] = {}

    def take_turn(self, changes: Changes) -> Again:
        repo, now = self._repo, time.monotonic()
        if not self._has_woken and has_services(read_host_config().engine_data(repo)):
            # Only a running daemon honours restart policies.
            systemd.systemctl("start", "--no-block", unit_names.engine(repo))
        self._has_woken, files = True, [paths.LEDGER, paths.HEALTH, paths.DRIVER_UPGRADE]
        # Reading every container's files is too much for each turn. Its shim comes and goes with it.
        if (signs := cgroups.processes(cgroups.engine_cgroup(repo))) != self._signs:
            self._signs, self._look_until = signs, now + _AFTERMATH_SECONDS
        down = self._down() if now < self._look_until else []
        if not down:
            return Again(_GLANCE_SECONDS)
        self._look_until = now + _AFTERMATH_SECONDS
        # Asking a stopped daemon would start it.
        is_soon = bool(systemd.running_units(unit_names.engine(repo))) and self.revive(changes)
        return Again(1.0 if is_soon else _GLANCE_SECONDS, [paths.CDI_DIR], files)

    def revive(self, changes: Changes) -> bool:
        """The repo's daemon must be running. Return whether a job waits for something that takes a moment."""
        repo, is_soon = self._repo, False
        for job in self._down():
            retry_at, error = self._failures.get(job.id, (0.0, ""))
            if obstacle := _refusal(repo, job) or _misfit(job) or (time.monotonic() < retry_at and error):
                changes.warnings.append(f"Container {job.name} of repo {repo} stays down: {obstacle}")
            elif _is_still_closed(repo, job) or _is_spec_being_made():
                is_soon = True
            else:
                self._start(job, changes)
        return is_soon

    def _down(self) -> list[StoredContainer]:
        """The pool's duty starts those that have a claim."""
        return [job for job in _restarting_jobs(self._repo) if failed_on_its_card(job) and not own_wish(job.cdi_names)]

    def _start(self, job: StoredContainer, changes: Changes) -> None:
        try:
            ask(paths.engine_socket(self._repo), "POST", f"/containers/{job.id}/start")
        except GpugateError as error:
            self._failures[job.id] = time.monotonic() + _RETRY_SECONDS, str(error)
            changes.warnings.append(f"Container {job.name} of repo {self._repo} stays down: {error}")
        else:
            changes.actions.append(f"start container {job.name} again, now that it has its card")


def revive(repo: str) -> None:
    """Do at once, as a daemon starts, what its duty would do within seconds."""
    changes = Changes(check_mode=False)
    Reviver(repo).revive(changes)
    for remark in (*changes.actions, *changes.warnings):
        log.warning("%s", remark)


def _refusal(repo: str, job: StoredContainer) -> str | None:
    return next(filter(None, map(read_admission(paths.LEDGER, repo, utc_now()).refusal, job.cdi_names)), None)


def _is_still_closed(repo: str, job: StoredContainer) -> bool:
    """`enforce` opens a name last, once the fence is open."""
    specs = OwnSpecs.of(repo)
    return specs is not None and not specs.closed().isdisjoint(job.cdi_names)


def _misfit(job: StoredContainer) -> str | None:
    """A job that started on a stale spec would run on with no card, or with the wrong one."""
    devices = read_catalog(paths.CDI_DIR, installed_engine_version()).devices
    reasons = (reason for name in job.cdi_names if name in devices for reason in misfits(devices[name]))
    return next((f"its spec does not fit the host: {reason}." for reason in reasons), None)


def _restarting_jobs(repo: str) -> Sequence[StoredContainer]:
    containers = read_containers(read_host_config().engine_data(repo))
    return [container for container in containers if container.has_restart_policy and container.cdi_names]


def _is_spec_being_made() -> bool:
    return any(
        unit["ActiveState"] == ["activating"]
        and time.monotonic() - int(unit["InactiveExitTimestampMonotonic"][0]) / 1e6 < _REFRESH_SECONDS
        for unit in systemd.show([NVIDIA_SERVICE], "ActiveState", "InactiveExitTimestampMonotonic").values()
    )
