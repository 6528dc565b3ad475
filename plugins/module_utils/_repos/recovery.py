"""Finding out how the repos were set up when host.json has gone, so that running ones keep their addresses."""

from __future__ import annotations

import contextlib
import ipaddress
import json
from dataclasses import replace
from pathlib import Path

from .._common import paths
from .._declaration.settings import Settings
from .._gate.policy.settings import parse_settings
from .._system.host_config import HostConfig, RepoConfig, read_host_config


def installed_config(settings: Settings) -> HostConfig:
    if paths.HOST_CONFIG.exists():
        return read_host_config()
    config, network = HostConfig(settings.data_root, settings.inventory_path), ipaddress.IPv4Network(settings.network)
    for file in sorted(paths.repo_config_dir("").glob("*/gate.json")):
        with contextlib.suppress(ValueError):
            gate = parse_settings(json.loads(file.read_bytes()))
            address = ipaddress.IPv4Address(gate.loopback_address)
            if gate.repo == file.parent.name and address in network:
                repo = RepoConfig((int(address) - int(network.network_address)) // 8, gate.ports, gate.read_only_paths)
                data_root = str(Path(gate.workspace).parents[1])
                config = replace(
                    config, data_root=data_root, network=str(network), repos={**config.repos, gate.repo: repo}
                )
    return config
