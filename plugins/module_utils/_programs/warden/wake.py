"""Starting, at boot, the daemons that have containers to bring back."""

from __future__ import annotations

from ..._system import systemd, unit_names
from ..._system.docker.stored_containers import read_containers
from ..._system.host_config import read_host_config


def wake_repos() -> None:
    """Only a running daemon honours restart policies."""
    config = read_host_config()
    for repo in config.repos:
        if any(container.has_restart_policy for container in read_containers(config.engine_data(repo))):
            systemd.systemctl("start", "--no-block", unit_names.engine(repo))
