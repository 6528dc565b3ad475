"""What a repo's units run: the start of its daemon, each step of a build, and the end of its view."""

from __future__ import annotations

import logging
import os
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn

from .._access.enforce import reconcile
from .._access.host import WARDEN_ACCOUNT, Host
from .._access.revival import await_fresh_spec
from .._base import paths
from .._base.changes import Changes
from .._base.commands import find_program, within
from .._base.errors import GpugateError
from .._base.files import read_text, write_atomically
from .._declare.stored import read_host_config
from .._gate.build_proxy import proxy_variables
from .._system import unit_names
from .._system.engine import apparmor
from .._system.engine.process import add_to_build_step, daemon_environment
from .._system.inotify_limits import make_inotify_room
from .._system.view import view_of
from .daemon import prepare_daemon
from .limits import prepare_limits
from .network.align import align_network
from .relays import reopen_relays
from .shutdown import LONGEST_SHUTDOWN_SECONDS, end_containers, kill_the_rest, plan_stops, record_end_of_containers
from .storage.mounts import FOLDER_SECONDS, align_mounts, keep_shared, show_data

log = logging.getLogger(__name__)


def start(repo: str) -> NoReturn:
    """Set the fence, the firewall and the view, then become the repo's dockerd."""
    config, view = read_host_config(), view_of(repo)
    dockerd, nsenter = find_program("dockerd"), find_program("nsenter")
    if not (repo in config.repos and view and dockerd and nsenter):
        raise GpugateError(f"Repo {repo} is not set up, or dockerd or nsenter is missing. Run site.yml.")
    changes = Changes(check_mode=False)
    show_data(view, config.engine_data(repo))
    if apparmor.is_in_use():
        apparmor.load_profile()
    with changes.warning_of("Only work that needs no GPU may start."):
        await_fresh_spec(repo)
        reconcile(Host(WARDEN_ACCOUNT), changes)
    align_network(changes)
    with changes.warning_of("The daemon may not notice CDI specs."):
        make_inotify_room(changes)
    with changes.warning_of("Containers with a card may not start."):
        keep_shared(repo, changes)
    with changes.warning_of("The daemon starts without some of its folders."):
        within(FOLDER_SECONDS, "One of its folders", lambda: align_mounts(repo, config, changes))
    with changes.warning_of("Containers that bind the Docker socket may not start."):
        reopen_relays(repo, config)
    for warning in changes.warnings:
        log.error("%s", warning)
    prepare_limits(repo, config)
    daemon_file = prepare_daemon(repo, config, view.pid)
    command = [nsenter, *view.way_in(), dockerd, "--host=fd://", f"--config-file={daemon_file}"]
    os.execve(nsenter, command, _environment(repo, Path(f"/proc/{view.pid}/root")))


def _environment(repo: str, root: Path) -> dict[str, str]:
    step = []
    if proxy := read_text(paths.build_proxy(repo)):
        # The daemon cannot read root's own file, and no other account can look into a view.
        write_atomically(Path(f"{root}{paths.build_proxy(repo)}"), proxy)
        step = [sys.executable, "-I", str(paths.AGENT_PROGRAM), "build-step", repo]
    return daemon_environment(root, os.environ, read_text(paths.registry_ca(repo)), step)


def add_proxy(repo: str, *runc_arguments: str) -> None:
    """BuildKit takes a proxy only from its client, over a channel that the gate cannot read."""
    add_to_build_step(runc_arguments, partial(proxy_variables, repo))


def end_view(repo: str) -> None:
    """End the repo's containers, then their shims. They would otherwise run on while Docker reports them as exited."""
    stops = plan_stops(repo, f"{unit_names.view(repo)} was stopped", LONGEST_SHUTDOWN_SECONDS)
    try:
        stops = record_end_of_containers(stops, Host(WARDEN_ACCOUNT), lock_seconds=5)
    except (GpugateError, OSError) as error:
        log.error("Stopping the containers of repo %s, which the audit log will not show. %s", repo, error)
    end_containers(repo, stops)
    kill_the_rest(repo)
