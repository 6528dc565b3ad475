"""What a repo's daemon and gate are configured with."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._common import paths
from .._declaration.settings import Settings
from .._gate.policy.settings import Settings as GateSettings
from .._system import unit_names
from .._system.host_config import HostConfig

_PROXY_KEYS = {"http": "http-proxy", "https": "https-proxy", "no_proxy": "no-proxy"}


def daemon_config(repo: str, config: HostConfig, settings: Settings) -> dict[str, Any]:
    """No runtime is listed, so the daemon has runc alone. Its /run is private, so the defaults there can stay."""
    return {
        "builder": {"entitlements": {"network-host": False, "security-insecure": False, "device": False}},
        "cdi-spec-dirs": [str(paths.CDI_DIR)],
        "cgroup-parent": unit_names.slice_of(repo),
        "data-root": str(config.engine_data(repo)),
        "default-runtime": "runc",
        "exec-opts": ["native.cgroupdriver=systemd"],
        "features": {"cdi": True},
        "insecure-registries": list(settings.insecure_registries),
        "live-restore": True,
        "proxies": {_PROXY_KEYS[key]: value for key, value in settings.proxy.items()},
        "registry-mirrors": list(settings.registry_mirrors),
    }


def gate_config(
    repo: str, config: HostConfig, settings: Settings, uids: Iterable[int], former_workspaces: Iterable[str]
) -> dict[str, Any]:
    return GateSettings(
        repo=repo,
        engine_socket=str(paths.engine_socket(repo)),
        workspace=str(config.workspace(repo)),
        read_only_paths=config.repos[repo].read_only_paths,
        ports=config.repos[repo].ports,
        loopback_address=config.link(repo).loopback_address,
        uids=frozenset(uids),
        cuda_check=settings.cuda_check,
        grants_path=paths.GRANTS,
        inventory_path=Path(config.inventory_path),
        counters_path=paths.gate_counters(repo),
        former_workspaces=tuple(former_workspaces),
    ).to_document()
