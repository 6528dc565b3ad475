"""Starting the jobs whose restart policy failed for want of their card. An engine tries once, and then gives up.

Before 28.2 it fails on every such job when it starts, because it loads CDI too late.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence

from .._base import paths
from .._base.cdi_names import own_wish
from .._base.errors import GpugateError
from .._base.times import utc_now
from .._cards.catalog import read_catalog
from .._cards.refresh import NVIDIA_SERVICE
from .._cards.staleness import misfits
from .._declare.stored import read_host_config
from .._system import systemd
from .._system.engine.api import ask
from .._system.engine.files import StoredContainer, read_containers
from .._system.engine.programs import installed_engine_version
from .admission import read_admission
from .ledger import Ledger

log = logging.getLogger(__name__)

_STARTS_JOBS_ITSELF = (28, 2)
# NVIDIA's unit has no time limit, and hangs with the driver.
_REFRESH_SECONDS = 20
_RETRY_SECONDS = 60.0
# What the engine says of a name or a node, and the runtime of a spec's mounts and hooks. A tenant's binds fail earlier.
_SIGNS = ("CDI device", 'driver "cdi"', "bind mount source stat", "error mounting", " hook")


def await_fresh_spec(repo: str) -> None:
    """Give NVIDIA's unit a moment, before an engine starts jobs by itself on the last boot's spec."""
    if (installed_engine_version() or ()) >= _STARTS_JOBS_ITSELF and _restarting_jobs(repo):
        deadline = time.monotonic() + _REFRESH_SECONDS
        while time.monotonic() < deadline and _is_spec_being_made():
            time.sleep(0.5)


def failed_on_its_card(job: StoredContainer) -> bool:
    """A job that somebody stopped has no error, and one that never ran is its owner's to start."""
    return job.has_run and not job.is_running and blames_the_card(job.error)


def blames_the_card(error: str) -> bool:
    return any(sign in error for sign in _SIGNS)


class Reviver:
    """Says each thing once, and tries a start that failed again after a while."""

    def __init__(self) -> None:
        self._said: dict[str, str] = {}
        self._retry_at: dict[str, float] = {}

    def revive(self, repo: str) -> None:
        """The repo's daemon must be running."""
        for job in filter(failed_on_its_card, _restarting_jobs(repo)):
            if own_wish(job.cdi_names):
                # The pool's duty starts it, if it has a claim.
                continue
            if obstacle := _refusal(repo, job) or _misfit(job):
                self._say(repo, job, f"stays down: {obstacle}")
            elif time.monotonic() >= self._retry_at.get(job.id, 0) and not _is_spec_being_made():
                self._start(repo, job)

    def _start(self, repo: str, job: StoredContainer) -> None:
        try:
            ask(paths.engine_socket(repo), "POST", f"/containers/{job.id}/start")
        except GpugateError as error:
            self._retry_at[job.id] = time.monotonic() + _RETRY_SECONDS
            self._say(repo, job, f"stays down: {error}")
        else:
            self._say(repo, job, "has its card, and was started again.")

    def _say(self, repo: str, job: StoredContainer, remark: str) -> None:
        if self._said.get(job.id) != remark:
            log.warning("Container %s of repo %s %s", job.name, repo, remark)
            self._said[job.id] = remark


def _refusal(repo: str, job: StoredContainer) -> str | None:
    # Whoever holds the lock may have recorded a grant and not yet opened its fence.
    with Ledger(paths.GRANTS).lock():
        admission = read_admission(paths.GRANTS, repo, utc_now())
    return next(filter(None, map(admission.refusal, job.cdi_names)), None)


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
