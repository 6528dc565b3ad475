"""Taking a repo, or all of gpugate, off a host. Other people's files stay, even in gpugate's folders."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .._access.change import Request, change_grants
from .._access.host import operators_host
from .._access.ledger import read_ledger
from .._access.pool.claims import claims_path
from .._base import paths
from .._base.changes import Changes
from .._base.errors import GpugateError
from .._base.files import INVENTORY, METRICS
from .._declare.grants import Terms
from .._declare.stored import HostConfig
from .._declare.variables import RunSettings
from .._system import systemd, unit_names
from .._system.cgroups import jobs_cgroup, processes
from .._system.inotify_limits import restore_inotify_limits
from .._system.reload_guard import guard_reload, reload_systemd
from . import rollout
from .accounts import empty_group
from .command import remove_command
from .consent import require_idle, running_in, stop_timeout
from .default_socket import align_default_socket
from .host_shells import release_host_shells
from .installed import installed_config, installed_repos
from .members import dismiss_members
from .network.align import align_network
from .network.link import disconnect
from .relays import close_relays
from .shutdown import end_containers, plan_stops, record_end_of_containers
from .storage import repo_folder
from .storage.owners import disarm
from .storage.quota import lift_quota
from .storage.seal import sealed_by_us, unseal
from .units import METRICS_SERVICE, METRICS_TIMER, host_units, repo_unit_paths

_RUNTIME_PROPERTIES = Path("/run/systemd/system.control")
_CONFIG_FILES = (paths.HOST_CONFIG.name, paths.NOTIFY_CONFIG.name, paths.SHARED_DIRECTORIES.name, "cdi-refresh.json")
_PROGRAMS = (paths.GATE_PROGRAM.name, paths.AGENT_PROGRAM.name, "refresher.pyz", paths.RELEASE_STAMP.name)
_RECORDS = (paths.LEDGER.name, "grants.lock", "audit.log", paths.IN_SERVICE.name, paths.IMPORTS.name)
_USAGE_FILE = re.compile(r"\.?(totals\.json|\d{4}-\d\d-\d\d\.(json|damaged))(\.new)?")
_HISTORY_START = re.compile(rb'{"format": [0-9]+, "ns": |$')


def close_idle_repos(repos: Sequence[str], config: HostConfig) -> None:
    """Let no job start in them any more. Where one has started since the run looked, they open again."""
    require_idle(repos, config)
    services = [name(repo) for repo in repos for name in (unit_names.gate, unit_names.engine)]
    ways_in = sorted(systemd.running_units(*services, *(unit for repo in repos for unit in unit_names.sockets(repo))))
    systemd.act("stop", ways_in)
    try:
        require_idle(repos, config)
    except GpugateError:
        systemd.act("start", ways_in)
        raise


def remove_repo(repo: str, config: HostConfig, reason: str, changes: Changes) -> None:
    """Remove everything but the repo's data and its config folder."""
    dismiss_members(repo, config, reason, operators_host(), changes)
    changes.do(f"stop the containers, daemon and gate of {repo}", _stop, repo, config, reason)
    close_relays([repo], changes)
    empty_group(repo, config.folder(repo), changes)
    lift_quota(config.folder(repo), changes)
    for name in repo_unit_paths(repo):
        remove_unit_file(name, changes)
    for unit in (unit_names.slice_of(repo), unit_names.engine(repo)):
        changes.remove_runtime_folder(_RUNTIME_PROPERTIES / f"{unit}.d")
    changes.remove_runtime_folder(paths.gate_counters(repo).parent)
    changes.remove_runtime_folder(paths.hook_socket(repo).parent)
    changes.remove(paths.mounts_lock(repo))
    changes.remove(paths.shared_lock(repo))
    changes.remove(paths.members_lock(repo))


def remove_config(repo: str, changes: Changes) -> None:
    changes.remove_folder(paths.repo_config_dir(repo), paths.REPO_CONFIG_FILES)


def remove_metrics(config: HostConfig, changes: Changes) -> None:
    if config.metrics_file:
        units = (METRICS_TIMER, METRICS_SERVICE)
        changes.do("stop writing metrics", stop_running, *units)
        for name in units:
            remove_unit_file(name, changes)
        changes.remove_own(Path(config.metrics_file), METRICS)


def remove_unit_file(name: str, changes: Changes) -> None:
    changes.remove(paths.UNIT_DIR / name)
    if "/" in name:
        changes.remove_if_empty((paths.UNIT_DIR / name).parent)


def stop_running(*names: str) -> None:
    systemd.act("stop", sorted(systemd.running_units(*names)))


def _stop(repo: str, config: HostConfig, reason: str) -> None:
    # The sockets go first, or a request would start it all again. With the daemon gone, no restart policy applies.
    services = (unit_names.gate(repo), unit_names.engine(repo), unit_names.view(repo))
    stop_running(*unit_names.sockets(repo), unit_names.gate(repo), unit_names.engine(repo))
    longest = max((stop_timeout(each) for _repo, each in running_in([repo], config)), default=0)
    end_containers(repo, record_end_of_containers(plan_stops(repo, reason, longest), operators_host()))
    stop_running(unit_names.view(repo))
    if survivors := processes(jobs_cgroup(repo)):
        raise GpugateError(
            f"Repo {repo} is not removed: its processes {', '.join(map(str, survivors))} did not die. "
            "A container on a lost card may need a reboot. Run again afterwards."
        )
    stop_running(unit_names.slice_of(repo))
    with contextlib.suppress(GpugateError):
        systemd.act("reset-failed", services)
    if repo in config.repos:
        disconnect(config.link(repo))


def uninstall(settings: RunSettings, purge: bool, check_mode: bool) -> Changes:
    changes = Changes(check_mode)
    with rollout.exclusively(check_mode):
        config = installed_config(settings)
        repos = sorted(installed_repos(config))
        if repos or paths.HOST_CONFIG.exists() or (paths.UNIT_DIR / unit_names.TARGET).exists():
            guard_reload(settings.allow_reload)
            _remove_services(repos, config, settings, changes)
            _revoke_everything(changes)
        release_host_shells(changes)
        state = (paths.DRIVER_UPGRADE, paths.HEALTH, paths.OUTBOX, paths.FORMER_GRANTS, paths.BALLAST)
        for file in (*state, paths.SHARED_LAYERS, claims_path(paths.LEDGER)):
            changes.remove(file)
        if purge:
            for repo in repo_folder.kept_repos(config):
                repo_folder.purge(repo, config, changes)
                changes.remove_if_empty(Path(config.data_root))
            _remove_records(changes)
        else:
            changes.remove(paths.IN_SERVICE)
        changes.remove_own(Path(config.inventory_path), INVENTORY)
        align_default_socket([], changes)
        remove_command(changes)
        changes.remove_folder(paths.PROGRAM_DIR, _PROGRAMS)
        for repo in repos:
            remove_config(repo, changes)
        changes.remove_if_empty(paths.repo_config_dir(""))
        changes.remove_folder(paths.CONFIG_DIR, (*_CONFIG_FILES, paths.FLEET.name))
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


def _remove_services(repos: list[str], config: HostConfig, settings: RunSettings, changes: Changes) -> None:
    changes.remove(rollout.BOOT_LINK)
    at_boot = (unit_names.SEAL, unit_names.SHELLS, unit_names.TARGET)
    changes.do("stop the warden", stop_running, unit_names.WARDEN, *at_boot)
    remove_metrics(config, changes)
    for repo in repos:
        remove_repo(repo, config, "gpugate was uninstalled", changes)
    if sealed := sealed_by_us():
        for workspace in filter(Path.is_dir, map(config.workspace, repo_folder.kept_repos(config))):
            changes.do(f"clear the set-id bits in {workspace}", disarm, workspace)
        changes.do(f"remove our mount on {sealed}", unseal, sealed)
    align_network(changes, replace(config, repos={}))
    restore_inotify_limits(changes)
    changes.remove(rollout.NEEDRESTART_FILE)
    for folder in list(rollout.NEEDRESTART_FILE.parents)[:2]:
        changes.remove_if_empty(folder)
    slices = ("gpugate.slice", "system-gpugate*.slice")
    changes.do("stop gpugate's systemd slices", stop_running, *slices)
    for name in host_units(config, python=""):
        remove_unit_file(name, changes)
    changes.remove_runtime_folder(_RUNTIME_PROPERTIES / "gpugate.slice.d")
    changes.do("reload systemd", reload_systemd, settings.allow_reload)


def _revoke_everything(changes: Changes) -> None:
    def revoke() -> None:
        revocation = Changes(check_mode=False)
        change_grants(Request(granted=(), terms=Terms(), drain=()), operators_host(), revocation)
        if revocation.failure:
            raise GpugateError(revocation.failure)

    try:
        if (ledger := read_ledger(paths.LEDGER)).grants or ledger.drains:
            changes.do("revoke every grant", revoke)
    except GpugateError as error:
        changes.warnings.append(f"The repos are gone, but their grants may still be on record: {error}")
