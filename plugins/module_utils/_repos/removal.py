"""Taking a repo, or all of gpugate, off a host."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path

from .._common import paths
from .._common.changes import Changes
from .._common.errors import GpugateError
from .._declaration.requests import Request
from .._declaration.settings import Settings
from .._enforcement.handover import change_grants
from .._grants.store import read_store
from .._system import systemd, unit_names
from .._system.cgroups import processes
from .._system.host_config import HostConfig, read_host_config
from .._system.reload_guard import guard_reload, reload_systemd
from . import rollout
from .groups import empty_group
from .network.link import disconnect
from .network.reconcile import align_network
from .storage import homes
from .storage.data_root import sealed_by_us, unseal
from .units import host_units

_RUNTIME_PROPERTIES = Path("/run/systemd/system.control")


def installed_repos(config: HostConfig) -> set[str]:
    """A repo's config folder is made first and removed last, so an interrupted run leaves a trace of the repo."""
    return {*config.repos, *(folder.name for folder in paths.repo_config_dir("").glob("*"))}


def remove_repo(repo: str, config: HostConfig, changes: Changes) -> None:
    """Remove everything but the repo's data and its config folder."""
    changes.do(f"stop the containers, daemon and gate of {repo}", _stop, repo, config)
    empty_group(repo, changes)
    for name in host_units.repo_unit_paths(repo):
        _remove_unit_file(name, changes)
    changes.remove(_RUNTIME_PROPERTIES / f"{unit_names.slice_of(repo)}.d")
    changes.remove(paths.gate_counters(repo).parent)


def remove_metrics(config: HostConfig, changes: Changes) -> None:
    if config.metrics_file:
        changes.do("stop writing metrics", _stop_running, host_units.METRICS_TIMER, host_units.METRICS_SERVICE)
        for path in (paths.UNIT_DIR / host_units.METRICS_TIMER, paths.UNIT_DIR / host_units.METRICS_SERVICE):
            changes.remove(path)
        changes.remove(Path(config.metrics_file))


def uninstall(settings: Settings, purge: bool, check_mode: bool) -> Changes:
    changes = Changes(check_mode)
    with rollout.exclusively(check_mode):
        installed = paths.CONFIG_DIR.exists()
        fallback = HostConfig(settings.data_root, settings.inventory_path)
        config = read_host_config() if paths.HOST_CONFIG.exists() else fallback
        if installed:
            guard_reload(settings.allow_reload)
            _remove_services(config, settings, changes)
            _revoke_everything(changes)
        if purge:
            for repo in homes.kept_repos(config):
                homes.purge(repo, config, changes)
            changes.remove_if_empty(Path(config.data_root))
            changes.remove(paths.STATE_DIR)
        for path in (Path(config.inventory_path), paths.COMMAND, paths.PROGRAM_DIR, rollout.APPLIED, paths.CONFIG_DIR):
            changes.remove(path)
    if not check_mode:
        # The lock that was just released lives here.
        Changes(check_mode).remove(paths.RUN_DIR)
    return changes


def _remove_services(config: HostConfig, settings: Settings, changes: Changes) -> None:
    changes.remove(rollout.BOOT_LINK)
    changes.do("stop the warden", _stop_running, unit_names.WARDEN, unit_names.SEAL, unit_names.TARGET)
    remove_metrics(config, changes)
    for repo in sorted(installed_repos(config)):
        remove_repo(repo, config, changes)
    if sealed := sealed_by_us():
        changes.do(f"remove our mount on {sealed}", unseal, sealed)
    if align_network(replace(config, repos={}), changes.check_mode):
        changes.actions.append("remove the firewall rules")
    changes.do("stop the slices that systemd made for us", _stop_running, "gpugate.slice", "system-gpugate*.slice")
    for name in host_units.host_units(config, python=""):
        _remove_unit_file(name, changes)
    changes.do("reload systemd", reload_systemd, settings.allow_reload)


def _revoke_everything(changes: Changes) -> None:
    try:
        if read_store(paths.GRANTS).grants:
            changes.do("revoke every grant", change_grants, Request(granted=()), False)
    except GpugateError as error:
        changes.warnings.append(f"The repos are gone, but their grants are still on record: {error}")


def _remove_unit_file(name: str, changes: Changes) -> None:
    changes.remove(paths.UNIT_DIR / name)
    if "/" in name:
        changes.remove_if_empty((paths.UNIT_DIR / name).parent)


def _stop(repo: str, config: HostConfig) -> None:
    # The sockets go first, or a request would start it all again. Stopping the view ends the containers.
    services = (unit_names.gate(repo), unit_names.engine(repo), unit_names.view(repo))
    _stop_running(*unit_names.sockets(repo), *services)
    if survivors := processes(repo, "*.scope"):
        raise GpugateError(
            f"Repo {repo} is not removed: its processes {', '.join(map(str, survivors))} did not die. "
            "A container on a lost card may need a reboot. Run again afterwards."
        )
    _stop_running(unit_names.slice_of(repo))
    with contextlib.suppress(GpugateError):
        systemd.act("reset-failed", services)
    if repo in config.repos:
        disconnect(config.link(repo))


def _stop_running(*names: str) -> None:
    systemd.act("stop", sorted(systemd.running_units(*names)))
