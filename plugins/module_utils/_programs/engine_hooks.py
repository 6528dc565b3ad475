"""What a repo's unit runs to start its daemon."""

from __future__ import annotations

import logging
import os
from typing import NoReturn

from .._common import paths
from .._common.changes import Changes
from .._common.commands import find_program
from .._common.errors import GpugateError
from .._common.patience import within
from .._enforcement.host import WARDEN_ACCOUNT, Host
from .._enforcement.reconcile import reconcile
from .._grants.ledger import Ledger
from .._grants.outages import read_outages
from .._repos.daemon_extras import with_extras
from .._repos.daemon_start import prepare_daemon
from .._repos.limits.daemon import prepare_limits
from .._repos.maintenance.masks import align_masks
from .._repos.network.reconcile import align_network
from .._repos.relays import reopen_relays
from .._repos.storage.reconcile import FOLDER_SECONDS, align_mounts
from .._repos.storage.view import shared_directories, show_folders, view_pid
from .._repos.without_bus import daemon_environment
from .._system import unit_names
from .._system.host_config import read_host_config
from .._system.namespace import Namespace
from .revival import await_fresh_spec

log = logging.getLogger(__name__)


def start(repo: str) -> NoReturn:
    """Set the fence, the firewall and the view, then become the repo's dockerd."""
    config, pid = read_host_config(), view_pid(repo)
    dockerd, nsenter = find_program("dockerd"), find_program("nsenter")
    if not (repo in config.repos and pid and dockerd and nsenter):
        raise GpugateError(f"Repo {repo} is not set up, or dockerd or nsenter is missing. Run site.yml.")
    try:
        await_fresh_spec(repo)
        reconcile(Host(WARDEN_ACCOUNT))
    except (GpugateError, OSError) as error:
        # Work that needs no GPU goes on.
        log.error("%s", error)
    changes = Changes(check_mode=False)
    align_network(changes)
    show_folders(Namespace(unit_names.view(repo), pid), shared_directories(), changes)
    with changes.warning_of("The daemon starts without some of its folders."):
        within(FOLDER_SECONDS, "One of its folders", lambda: align_mounts(repo, config, changes))
    with changes.warning_of("A restart policy may start a job on a card that is out of service."):
        if read_outages(paths.STATE_DIR):
            with Ledger(paths.GRANTS).lock():
                align_masks(changes, [repo])
    with changes.warning_of("Containers that bind the Docker socket may not start."):
        reopen_relays(repo, config)
    for warning in changes.warnings:
        log.error("%s", warning)
    prepare_limits(repo, config)
    namespaces = (f"--target={pid}", "--mount", "--net", "--ipc")
    daemon_file = prepare_daemon(repo, config, pid)
    command = [nsenter, *namespaces, dockerd, "--host=fd://", f"--config-file={daemon_file}"]
    os.execve(nsenter, command, with_extras(repo, pid, daemon_environment(pid, os.environ)))
