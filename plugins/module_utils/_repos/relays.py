"""The sockets that containers get for /var/run/docker.sock: one for each member who uses `docker_socket`.

systemd holds each, so it outlives the gate and the warden. They end with the boot, and come back with the daemon.
"""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterable, Sequence

from .._base import paths
from .._base.changes import Changes
from .._base.errors import GpugateError
from .._base.files import make_directory
from .._declare.stored import HostConfig, read_host_config
from .._system import systemd, unit_names
from .._system.engine.files import read_containers
from .._system.view import view_of
from .storage.mounts import holding_mounts


def open_relay(repo: str, uid: int) -> None:
    """Answer a gate that is about to create or start a container with the socket."""
    own = read_host_config().repos.get(repo)
    if not (own and own.docker_socket):
        raise GpugateError(f"repo {repo} has no `docker_socket`. Ask the operator to set it, and to run site.yml.")
    _open(repo, [int(uid)])


def reopen_relays(repo: str, config: HostConfig) -> None:
    """A daemon starts the containers that have a restart policy without a word to the gate."""
    if config.repos[repo].docker_socket:
        containers = read_containers(config.engine_data(repo))
        _open(repo, paths.relay_uids(source for container in containers for source in container.binds))


def close_relays(repos: Sequence[str], changes: Changes) -> None:
    running = systemd.running_units(unit_names.relay("*", "*", "*"))
    for repo in repos:
        if units := sorted(fnmatch.filter(running, unit_names.relay(repo, "*", "*"))):
            changes.do(f"take the Docker socket from {repo}'s containers", systemd.act, "stop", units)
        changes.remove_runtime_folder(paths.relay_folder(repo))


def _open(repo: str, uids: Iterable[int]) -> None:
    folder = paths.relay_folder(repo)
    with holding_mounts(repo, Changes(check_mode=False)):
        make_directory(folder, 0o700)
        missing = [uid for uid in uids if not paths.relay_socket(repo, uid).is_socket()]
        systemd.act("restart", [unit_names.relay(repo, uid) for uid in missing])
        if (view := view_of(repo)) and view.lacks(str(folder)):
            os.chown(folder, view.ids().root, -1)
            view.show(str(folder))
