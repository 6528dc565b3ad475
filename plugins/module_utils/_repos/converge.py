"""Making a host's repos match their declaration."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

from .._access.host import operators_host
from .._base import paths
from .._base.changes import Changes
from .._base.commands import within
from .._base.errors import GpugateError
from .._base.files import HEADER, read_text, to_json
from .._declare.fleet import Fleet, record_fleet
from .._declare.stored import NOTIFY_FILE, HostConfig, RepoConfig, part, repos_revision
from .._declare.variables import HostSettings, NotifySettings, Repo, RepoSettings, RunSettings
from .._gate.policy.folders import is_within
from .._system.mounts import read_mounts
from .._system.reload_guard import guard_reload
from . import removal, units
from .command import install_command
from .daemon import daemon_config, gate_config, write_extras
from .damage import closed_ways, failing_services
from .default_socket import align_default_socket
from .host_shells import deny_host_shells, release_host_shells
from .installed import installed_config, installed_repos
from .limits import align_limits, spare_running_jobs
from .members import install_members, take_census
from .namespaces import align_ids
from .network.align import align_network
from .preflight import check_host_fits
from .readers import align_readers
from .relays import close_relays
from .repair import align_folder_modes, align_sockets
from .requirements import host_python
from .rollout import NEEDRESTART_FILE, NEEDRESTART_TEXT, Rollout, exclusively
from .storage.host_folders import describe_unsealed, unsealed_ways
from .storage.mounts import FOLDER_SECONDS, align_mounts
from .storage.quota import align_quota
from .storage.repo_folder import claim_folder, ensure_workspaces, follow_workspace, purge
from .storage.seal import align_data_root
from .units import repo_units


def converge(
    repos: Sequence[Repo], settings: RunSettings, check_mode: bool, fleet: Fleet | None = None
) -> tuple[Changes, str]:
    """Return the changes, and the revision of the repos that they led to."""
    changes = Changes(check_mode)
    if not (check_mode or (paths.GATE_PROGRAM.exists() and paths.AGENT_PROGRAM.exists())):
        raise GpugateError(f"The programs are missing from {paths.PROGRAM_DIR}. Use the role gpugate.host.gate.")
    with exclusively(check_mode):
        installed = installed_config(settings)
        changes.warnings += check_host_fits(repos, settings, installed)
        config = next_config(installed, repos, settings)
        repos = [spare_running_jobs(repo, changes) for repo in repos]
        unit_files = _unit_files(repos, config)
        own_settings = {repo.name: settings.of_repo(repo) for repo in repos}
        daemon_files = {repo.name: to_json(daemon_config(repo.name, config, own_settings[repo.name])) for repo in repos}
        rollout = Rollout(config, unit_files, daemon_files)
        reload = rollout.needs_reload or any(read_text(paths.UNIT_DIR / n) != text for n, text in unit_files.items())
        if reload:
            guard_reload(settings.allow_reload)

        leaving = sorted(installed_repos(installed) - set(config.repos))
        if leaving and not (settings.allow_stop or check_mode):
            removal.close_idle_repos(leaving, installed)
        for name in leaving:
            removal.remove_repo(name, installed, "its repo was taken out of gpugate_repos", changes)
        if installed.metrics_file != config.metrics_file:
            removal.remove_metrics(installed, changes)
        for repo in repos:
            _write_repo(repo, daemon_files[repo.name], config, own_settings[repo.name], changes)
        ensure_workspaces(repos, config, changes)
        for repo in repos:
            align_quota(repo.name, config.folder(repo.name), repo.disk_bytes, changes)
            align_ids(repo.name, config, changes)
        for name, text in unit_files.items():
            changes.write(paths.UNIT_DIR / name, text)
        changes.write(NEEDRESTART_FILE, NEEDRESTART_TEXT)
        install_command(host_python(), changes)
        changes.write(paths.HOST_CONFIG, config.to_text())
        _write_receivers(settings, changes)
        if fleet:
            record_fleet(fleet, changes)
        _align_network_and_storage(config, changes)
        rollout.carry_out(reload, settings.allow_reload, changes)
        align_sockets(config.repos, changes)
        align_folder_modes(config, changes)
        align_readers(changes)
        close_relays([repo.name for repo in repos if not repo.docker_socket], changes)
        align_default_socket(sorted(config.repos) if settings.default_socket else [], changes)
        changes.warnings += [*closed_ways(config), *failing_services()]
        align_limits(repos, config, changes)

        for name in leaving:
            removal.remove_config(name, changes)
        if settings.host_shells == "deny":
            deny_host_shells(settings.shell_access, changes)
        else:
            release_host_shells(changes)
        for name in settings.purge_repos:
            purge(name, config, changes)
        return changes, repos_revision()


def next_config(installed: HostConfig, repos: Sequence[Repo], settings: RunSettings) -> HostConfig:
    """A repo keeps its number, and a new one takes the lowest that is free."""
    numbers = {repo.name: installed.repos[repo.name].number for repo in repos if repo.name in installed.repos}
    free = (number for number in itertools.count() if number not in numbers.values())
    stored = {
        repo.name: RepoConfig(numbers[repo.name] if repo.name in numbers else next(free), **part(RepoSettings, repo))
        for repo in repos
    }
    return HostConfig(**part(HostSettings, settings), repos=stored)


def _unit_files(repos: Sequence[Repo], config: HostConfig) -> dict[str, str]:
    files = units.host_units(config, host_python())
    for repo in repos:
        files.update(repo_units(repo))
    return {name: HEADER + text for name, text in files.items()}


def _write_receivers(settings: RunSettings, changes: Changes) -> None:
    if settings.receivers:
        text = NOTIFY_FILE.text(NotifySettings(**part(NotifySettings, settings)))
        changes.write(paths.NOTIFY_CONFIG, text, 0o600, is_secret=True)
    else:
        changes.remove(paths.NOTIFY_CONFIG)


def _write_repo(repo: Repo, daemon_file: str, config: HostConfig, settings: RunSettings, changes: Changes) -> None:
    folder = paths.repo_config_dir(repo.name)
    members, former = take_census(repo).members, follow_workspace(repo.name, config, changes)
    # A proxy's URL may hold a password.
    changes.write(folder / "daemon.json", daemon_file, 0o600)
    write_extras(repo.name, settings, changes)
    changes.write(folder / "gate.json", gate_config(repo.name, config, settings, former))
    claim_folder(repo.name, config, changes)
    install_members(repo, members, config, operators_host(), changes)


def _align_network_and_storage(config: HostConfig, changes: Changes) -> None:
    align_network(changes, config)
    align_data_root(config, changes)
    mounts = read_mounts()
    ways = {way for name in config.repos for way in unsealed_ways(str(config.workspace(name)), mounts)}
    changes.warnings += [describe_unsealed(way, mounts) for way in sorted(ways) if not is_within(way, config.data_root)]
    for name in config.repos:
        with changes.warning_of(f"Repo {name} may have an out-of-date view of its folders."):
            within(FOLDER_SECONDS, "One of its folders", partial(align_mounts, name, config, changes))
