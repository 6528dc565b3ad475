"""Taking all of gpugate off a host. Other people's files stay, even in gpugate's folders."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from .._common import ownership, paths
from .._common.changes import Changes
from .._common.errors import GpugateError
from .._declaration.requests import Request
from .._declaration.settings import Settings
from .._enforcement.change import change_grants
from .._enforcement.host import operators_host
from .._grants.loans_file import LOANS_FILE
from .._grants.outages import outage_files
from .._grants.pool.claims import claims_path
from .._grants.pool.terms import terms_path
from .._grants.store import read_store
from .._system import unit_names
from .._system.host_config import HostConfig
from .._system.reload_guard import guard_reload, reload_systemd
from . import needrestart, removal, rollout
from .default_socket import align_default_socket
from .host_shells import align_host_shells
from .network.reconcile import align_network
from .recovery import installed_config
from .storage import homes
from .storage.data_root import sealed_by_us, unseal
from .units.host_units import host_units

_CONFIG_FILES = (paths.HOST_CONFIG.name, paths.SHARED_DIRECTORIES.name, "cdi-refresh.json")
_PROGRAMS = (paths.GATE_PROGRAM.name, paths.AGENT_PROGRAM.name, "refresher.pyz")
_RECORDS = (paths.GRANTS.name, LOANS_FILE, "grants.lock", "audit.log", paths.IN_SERVICE.name)
_USAGE_FILE = re.compile(r"\.?(totals\.json|\d{4}-\d\d-\d\d\.(json|damaged))(\.new)?")
_HISTORY_START = re.compile(rb'{"format": [0-9]+, "ns": |$')


def uninstall(settings: Settings, purge: bool, check_mode: bool) -> Changes:
    changes = Changes(check_mode)
    with rollout.exclusively(check_mode):
        config = installed_config(settings)
        repos = sorted(removal.installed_repos(config))
        if repos or paths.HOST_CONFIG.exists() or (paths.UNIT_DIR / unit_names.TARGET).exists():
            guard_reload(settings.allow_reload)
            _remove_services(repos, config, settings, changes)
            _revoke_everything(changes)
        align_host_shells(changes, deny=False)
        for file in (*outage_files(paths.STATE_DIR), claims_path(paths.GRANTS), terms_path(paths.GRANTS)):
            changes.remove(file)
        if purge:
            for repo in homes.kept_repos(config):
                homes.purge(repo, config, changes)
                changes.remove_if_empty(Path(config.data_root))
            _remove_records(changes)
        else:
            changes.remove(paths.IN_SERVICE)
        changes.remove_own(Path(config.inventory_path), ownership.INVENTORY)
        align_default_socket([], changes)
        changes.remove_own(paths.COMMAND, ownership.COMMAND)
        changes.remove_folder(paths.PROGRAM_DIR, _PROGRAMS)
        for repo in repos:
            removal.remove_config(repo, changes)
        changes.remove_if_empty(paths.repo_config_dir(""))
        changes.remove_folder(paths.CONFIG_DIR, _CONFIG_FILES)
    # The lock that was just released lives here, so this is no change.
    Changes(check_mode).remove_runtime_folder(paths.RUN_DIR)
    return changes


def _remove_records(changes: Changes) -> None:
    usage = {found[1] for file in paths.usage_dir().glob("*") if (found := _USAGE_FILE.fullmatch(file.name))}
    changes.remove_folder(paths.usage_dir(), sorted(usage))
    histories = paths.history_files("")[0].parent
    changes.remove_folder(histories, sorted(file.name for file in histories.glob("*") if _is_history(file)))
    changes.remove_folder(paths.STATE_DIR, _RECORDS)


def _is_history(file: Path) -> bool:
    is_named_so = file in paths.history_files(file.name.partition(".")[0])
    return is_named_so and file.is_file() and bool(_HISTORY_START.match(file.read_bytes()))


def _remove_services(repos: list[str], config: HostConfig, settings: Settings, changes: Changes) -> None:
    changes.remove(rollout.BOOT_LINK)
    changes.do("stop the warden", removal.stop_running, unit_names.WARDEN, unit_names.SEAL, unit_names.TARGET)
    removal.remove_metrics(config, changes)
    for repo in repos:
        removal.remove_repo(repo, config, "gpugate was uninstalled", changes)
    if sealed := sealed_by_us():
        changes.do(f"remove our mount on {sealed}", unseal, sealed)
    align_network(changes, replace(config, repos={}))
    changes.remove(needrestart.FILE)
    for folder in list(needrestart.FILE.parents)[:2]:
        changes.remove_if_empty(folder)
    slices = ("gpugate.slice", "system-gpugate*.slice")
    changes.do("stop the slices that systemd made for us", removal.stop_running, *slices)
    for name in host_units(config, python=""):
        removal.remove_unit_file(name, changes)
    changes.do("reload systemd", reload_systemd, settings.allow_reload)


def _revoke_everything(changes: Changes) -> None:
    def revoke() -> None:
        revocation = Changes(check_mode=False)
        change_grants(Request(granted=()), operators_host(), revocation)
        if revocation.failure:
            raise GpugateError(revocation.failure)

    try:
        if read_store(paths.GRANTS).grants:
            changes.do("revoke every grant", revoke)
    except GpugateError as error:
        changes.warnings.append(f"The repos are gone, but their grants may still be on record: {error}")
