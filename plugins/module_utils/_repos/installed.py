"""Which repos a host has, also after an interrupted run or with host.json lost."""

from __future__ import annotations

import contextlib
import ipaddress
import json
from dataclasses import replace
from pathlib import Path

from .._base import paths
from .._base.errors import GpugateError
from .._base.files import read_text
from .._declare.stored import HostConfig, RepoConfig, part, read_host_config
from .._declare.values import repo_name
from .._declare.variables import RepoSettings, RunSettings
from .._gate.policy.settings import GATE_FILE


def installed_config(settings: RunSettings) -> HostConfig:
    """Where host.json is lost, the gates' settings tell each repo's number, and so keep its addresses."""
    if paths.HOST_CONFIG.exists():
        return read_host_config()
    config, network = HostConfig(settings.data_root, settings.inventory_path), ipaddress.IPv4Network(settings.network)
    for file in sorted(paths.repo_config_dir("").glob("*/gate.json")):
        with contextlib.suppress(GpugateError, ValueError):
            if not (gate := GATE_FILE.read(file)):
                continue
            address = ipaddress.IPv4Address(gate.loopback_address)
            if gate.repo == file.parent.name and address in network:
                repo = RepoConfig((int(address) - int(network.network_address)) // 8, **part(RepoSettings, gate))
                data_root = str(Path(gate.workspace).parents[1])
                config = replace(
                    config, data_root=data_root, network=str(network), repos={**config.repos, gate.repo: repo}
                )
    return config


def installed_repos(config: HostConfig) -> set[str]:
    """A repo's config folder is made first and removed last, so an interrupted run leaves a trace of the repo."""
    return {*config.repos, *(folder.name for folder in paths.repo_config_dir("").glob("*") if _is_repo_config(folder))}


def _is_repo_config(folder: Path) -> bool:
    """Somebody's copy of one, such as `team.bak`, is no repo, and its name could stand for another repo's slice."""
    try:
        gate = read_text(folder / "gate.json")
        is_named_so = json.loads(gate)["repo"] == folder.name if gate else (folder / "daemon.json").is_file()
        return is_named_so and repo_name(folder.name, "") == folder.name and not folder.is_symlink()
    except (GpugateError, KeyError, TypeError, ValueError):
        return False
