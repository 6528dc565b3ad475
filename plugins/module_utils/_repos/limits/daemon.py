"""What a repo's limits ask of its daemon."""

from __future__ import annotations

import logging
from typing import Any

from ..._common.changes import Changes
from ..._declaration.repos import Repo
from ..._system import systemd, unit_names
from ..._system.host_config import HostConfig
from ..storage.quota import has_quota
from ..storage.quota_filter import confine
from .shared_memory import align_shared_memory

log = logging.getLogger(__name__)


def with_limits(daemon_config: dict[str, Any], repo: Repo) -> dict[str, Any]:
    """A daemon restarts when its config changes, so the label is also what puts a running one under `confine`."""
    return {
        **daemon_config,
        # Outside of the process limit, or a fork bomb would leave the daemon no thread to stop it with.
        **({"cgroup-parent": unit_names.jobs_slice(repo.name)} if repo.pids else {}),
        **({"labels": [*daemon_config.get("labels", ()), "gpugate.disk-quota=true"]} if repo.disk_bytes else {}),
    }


def prepare_limits(repo: str, config: HostConfig) -> None:
    """Run in the process that is about to become the daemon."""
    unit = unit_names.slice_of(repo)
    changes = Changes(check_mode=False)
    with changes.warning_of("The daemon starts with the shared memory that it had."):
        limit = systemd.show([unit], "MemoryMax")[unit]["MemoryMax"][0]
        align_shared_memory(repo, int(limit) if limit.isdigit() else None, config, changes)
    for warning in changes.warnings:
        log.error("%s", warning)
    if has_quota(config.home(repo)):
        confine()
