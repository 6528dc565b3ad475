"""Taking a repo off a host."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from .._common import ownership, paths
from .._common.changes import Changes
from .._common.errors import GpugateError
from .._common.files import read_text
from .._declaration.repos import repo_name
from .._enforcement.host import operators_host
from .._system import systemd, unit_names
from .._system.cgroups import processes
from .._system.host_config import HostConfig
from .groups import empty_group
from .membership import dismiss_members
from .network.link import disconnect
from .relays import close_relays
from .shutdown import end_containers, plan_stops, record_end_of_containers
from .storage.quota import lift_quota
from .units import host_units, slice_units

_LONGEST_GRACE_SECONDS = 10
_RUNTIME_PROPERTIES = Path("/run/systemd/system.control")


def installed_repos(config: HostConfig) -> set[str]:
    """A repo's config folder is made first and removed last, so an interrupted run leaves a trace of the repo."""
    return {*config.repos, *(folder.name for folder in paths.repo_config_dir("").glob("*") if _is_repo_config(folder))}


def remove_repo(repo: str, config: HostConfig, reason: str, changes: Changes) -> None:
    """Remove everything but the repo's data and its config folder."""
    dismiss_members(repo, config, reason, operators_host(), changes)
    changes.do(f"stop the containers, daemon and gate of {repo}", _stop, repo, config, reason)
    close_relays([repo], changes)
    empty_group(repo, config.home(repo), changes)
    lift_quota(config.home(repo), changes)
    for name in slice_units.repo_unit_paths(repo):
        remove_unit_file(name, changes)
    for unit in (unit_names.slice_of(repo), unit_names.jobs_slice(repo), unit_names.engine(repo)):
        changes.remove_runtime_folder(_RUNTIME_PROPERTIES / f"{unit}.d")
    changes.remove_runtime_folder(paths.gate_counters(repo).parent)
    changes.remove(paths.mounts_lock(repo))


def remove_config(repo: str, changes: Changes) -> None:
    changes.remove_folder(paths.repo_config_dir(repo), paths.REPO_CONFIG_FILES)


def remove_metrics(config: HostConfig, changes: Changes) -> None:
    if config.metrics_file:
        units = (host_units.METRICS_TIMER, host_units.METRICS_SERVICE)
        changes.do("stop writing metrics", stop_running, *units)
        for name in units:
            remove_unit_file(name, changes)
        changes.remove_own(Path(config.metrics_file), ownership.METRICS)


def remove_unit_file(name: str, changes: Changes) -> None:
    changes.remove(paths.UNIT_DIR / name)
    if "/" in name:
        changes.remove_if_empty((paths.UNIT_DIR / name).parent)


def stop_running(*names: str) -> None:
    systemd.act("stop", sorted(systemd.running_units(*names)))


def _is_repo_config(folder: Path) -> bool:
    """Somebody's copy of one, such as `team.bak`, is no repo, and its name could stand for another repo's slice."""
    try:
        gate = read_text(folder / "gate.json")
        is_named_so = json.loads(gate)["repo"] == folder.name if gate else (folder / "daemon.json").is_file()
        return is_named_so and repo_name(folder.name, "") == folder.name and not folder.is_symlink()
    except (GpugateError, KeyError, TypeError, ValueError):
        return False


def _stop(repo: str, config: HostConfig, reason: str) -> None:
    # The sockets go first, or a request would start it all again. With the daemon gone, no restart policy applies.
    services = (unit_names.gate(repo), unit_names.engine(repo), unit_names.view(repo))
    stop_running(*unit_names.sockets(repo), unit_names.gate(repo), unit_names.engine(repo))
    end_containers(repo, record_end_of_containers(plan_stops(repo, reason, _LONGEST_GRACE_SECONDS), operators_host()))
    stop_running(unit_names.view(repo))
    if survivors := processes(repo, "*.scope"):
        raise GpugateError(
            f"Repo {repo} is not removed: its processes {', '.join(map(str, survivors))} did not die. "
            "A container on a lost card may need a reboot. Run again afterwards."
        )
    stop_running(unit_names.slice_of(repo))
    with contextlib.suppress(GpugateError):
        systemd.act("reset-failed", services)
    if repo in config.repos:
        disconnect(config.link(repo))
