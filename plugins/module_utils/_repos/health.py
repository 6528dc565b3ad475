"""Naming what is broken and that the warden does not mend."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from .._common import paths
from .._system import systemd, unit_names
from .._system.host_config import HostConfig
from .folder_modes import closed_ways
from .groups import find_group
from .rollout import BOOT_LINK
from .storage.data_root import lacks_seal


def find_damage(config: HostConfig) -> list[str]:
    """Any account can look for this."""
    files = [paths.GATE_PROGRAM, paths.AGENT_PROGRAM, paths.STATE_DIR, BOOT_LINK] if config.repos else []
    for repo in config.repos:
        files += [config.home(repo), *(paths.repo_config_dir(repo) / name for name in ("gate.json", "daemon.json"))]
    damage = [f"{file} is missing." for file in files if _is_missing(file)]
    damage += [f"The group {unit_names.group(repo)} is missing." for repo in config.repos if not find_group(repo)]
    if config.repos and lacks_seal(config.data_root):
        damage.append(f"{config.data_root} is not mounted nosuid,nodev, so a member with a shell could become root.")
    return [*(f"{each} Run site.yml." for each in damage), *closed_ways(config), *failing_services()]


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
        if state.startswith(("failed", "auto-restart")) or (state.startswith("start") and restarts):
            yield f"{unit} fails to start. `journalctl -u {unit}` says why."
