"""What runs when a repo's namespaces go, as at a shutdown. The daemon has stopped by then."""

from __future__ import annotations

import logging

from .._common.errors import GpugateError
from .._enforcement.host import WARDEN_ACCOUNT, Host
from .._repos.shutdown import (
    LONGEST_SHUTDOWN_SECONDS,
    end_containers,
    kill_the_rest,
    plan_stops,
    record_end_of_containers,
)
from .._system import unit_names

log = logging.getLogger(__name__)


def release(repo: str) -> None:
    """End the repo's containers, then their shims. They would otherwise run on while Docker reports them as exited."""
    stops = plan_stops(repo, f"{unit_names.view(repo)} was stopped", LONGEST_SHUTDOWN_SECONDS)
    try:
        stops = record_end_of_containers(stops, Host(WARDEN_ACCOUNT), lock_seconds=5)
    except (GpugateError, OSError) as error:
        log.error("Stopping the containers of repo %s, which the audit log will not show. %s", repo, error)
    end_containers(repo, stops)
    kill_the_rest(repo)
