"""Naming what is broken on a host, and that the warden cannot mend."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from .._base import paths
from .._declare.stored import HostConfig
from .._system import systemd, unit_names
from .._system.disk import room_at
from .._system.engine.process import watches
from .._system.engine.specs import OWN_SPECS
from .._system.inotify_limits import CURE
from .accounts import find_group
from .members import membership_problems
from .move_in.leftovers import contested_ports, partial_volumes
from .rollout import BOOT_LINK
from .storage.seal import lacks_seal


def find_damage(config: HostConfig) -> list[str]:
    """Any account can look for this."""
    files = [paths.GATE_PROGRAM, paths.AGENT_PROGRAM, paths.STATE_DIR, BOOT_LINK] if config.repos else []
    for repo in config.repos:
        files += [config.folder(repo), *(paths.repo_config_dir(repo) / name for name in ("gate.json", "daemon.json"))]
    damage = [f"{file} is missing." for file in files if _is_missing(file)]
    damage += [f"The group {unit_names.group(repo)} is missing." for repo in config.repos if not find_group(repo)]
    if config.repos and lacks_seal(config.data_root):
        damage.append(f"{config.data_root} is not mounted nosuid,nodev, so a member with a shell could become root.")
    return [
        *(f"{each} Run site.yml." for each in damage),
        *closed_ways(config),
        *short_disk(config),
        *membership_problems(config),
        *failing_services(),
        *deaf_daemons(config),
        *contested_ports(config),
        *partial_volumes(config),
    ]


def _is_missing(file: Path) -> bool:
    try:
        file.stat()
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


def failing_services() -> list[str]:
    patterns = [f"gpugate-{kind}@*.service" for kind in ("gate", "engine", "view")]
    return list(
        describe_failing(systemd.show([*patterns, "gpugate-warden.service"], "SubState", "Result", "NRestarts"))
    )


def describe_failing(units: Mapping[str, systemd.Properties]) -> Iterator[str]:
    """systemd restarts these for ever, so one that never comes up is `activating` and not `failed`."""
    for unit, properties in sorted(units.items()):
        state, restarts = properties["SubState"][0], int(properties["NRestarts"][0] or 0)
        is_resting = state == "stop-post" and properties["Result"] == ["exit-code"]
        if is_resting or state.startswith(("failed", "auto-restart")) or (state.startswith("start") and restarts):
            yield f"{unit} fails to start. `journalctl -u {unit}` says why."


def closed_ways(config: HostConfig) -> Iterator[str]:
    """The data root and the folders above it may be the operator's, so they are only named."""
    data_root = Path(config.data_root)
    for folder in (*reversed(data_root.parents), data_root) if config.repos else ():
        with contextlib.suppress(OSError):
            if _is_for_root_alone(folder):
                yield f"Only root can enter {folder}, so no member reaches a workspace. Run `chmod o+x {folder}`."


def short_disk(config: HostConfig) -> Iterator[str]:
    if config.repos and (room := room_at(Path(config.data_root), config.disk_reserve)) and room.is_short:
        yield (
            f"The disk of {config.data_root} {room.describe()}, so pulls, loads and builds are refused. "
            "Have the repos delete what they can, and give them `limits.disk`."
        )


def _is_for_root_alone(folder: Path) -> bool:
    status = folder.stat()
    if status.st_uid or status.st_mode & stat.S_IXOTH:
        return False
    return not (status.st_mode & stat.S_IXGRP and (status.st_gid or "system.posix_acl_access" in os.listxattr(folder)))


def deaf_daemons(config: HostConfig) -> Iterator[str]:
    """Only root can tell."""
    units = systemd.show([unit_names.engine("*")], "SubState", "MainPID")
    pids = {unit: int(each["MainPID"][0]) for unit, each in units.items() if each["SubState"] == ["running"]}
    for repo in config.repos:
        with contextlib.suppress(OSError):
            if (unit := unit_names.engine(repo)) in pids and not watches(pids[unit], Path(OWN_SPECS)):
                yield (
                    f"The daemon of repo {repo} started while root's share of inotify was used up, so it notices no "
                    f"change of cards or grants. {CURE}, and run `systemctl restart {unit}`. Its containers run on."
                )
