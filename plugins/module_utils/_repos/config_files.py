"""What a repo's daemon and gate are configured with."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .._common import paths
from .._common.files import to_json
from .._common.port_ranges import merged
from .._declaration.repos import Repo
from .._declaration.settings import Settings
from .._gate.policy.bind_roots import RESERVED_PREFIX, owner_of
from .._gate.policy.settings import Settings as GateSettings
from .._system import unit_names
from .._system.docker.image_store import CONTAINERD
from .._system.host_config import HostConfig
from .daemon_extras import extras_labels
from .network.address_pools import declared_pools

STORE_FEATURE = "containerd-snapshotter"
_PROXY_KEYS = {"http": "http-proxy", "https": "https-proxy", "no_proxy": "no-proxy"}


def daemon_config(repo: str, config: HostConfig, settings: Settings) -> dict[str, Any]:
    """No runtime is listed, so the daemon has runc alone. Its /run is private, so the defaults there can stay."""
    store = {} if settings.image_store == "auto" else {STORE_FEATURE: settings.image_store == CONTAINERD}
    # To the daemon, the host's network is the repo's.
    host_network = settings.stock_flags == "translate"
    ulimits = settings.default_ulimits.items()
    optional = {
        "default-shm-size": settings.default_shm_size and str(settings.default_shm_size),
        "default-ulimits": {name: {"Name": name, "Soft": soft, "Hard": hard} for name, (soft, hard) in ulimits},
        "labels": extras_labels(settings),
    }
    return {
        "builder": {"entitlements": {"network-host": host_network, "security-insecure": False, "device": False}},
        "cdi-spec-dirs": [str(paths.CDI_DIR)],
        "cgroup-parent": unit_names.slice_of(repo),
        "data-root": str(config.engine_data(repo)),
        "default-runtime": "runc",
        "exec-opts": ["native.cgroupdriver=systemd"],
        "features": {"cdi": True, **store},
        "insecure-registries": list(settings.insecure_registries),
        "live-restore": True,
        "proxies": {_PROXY_KEYS[key]: value for key, value in settings.proxy.items()},
        "registry-mirrors": list(settings.registry_mirrors),
        **({"default-address-pools": declared_pools(settings.address_pools)} if settings.address_pools else {}),
        **(_mtu(settings.mtu) if settings.mtu else {}),
        **{key: value for key, value in optional.items() if value},
    }


def restart_basis(daemon_file: str) -> str:
    """Return what a running daemon must restart for. The choice of store is only for one that has never run."""
    daemon = json.loads(daemon_file)
    daemon["features"].pop(STORE_FEATURE, None)
    return to_json(daemon)


def _mtu(size: int) -> dict[str, Any]:
    # The first is for the default network alone.
    return {"mtu": size, "default-network-opts": {"bridge": {"com.docker.network.driver.mtu": str(size)}}}


def gate_config(
    declared: Repo, config: HostConfig, settings: Settings, uids: Iterable[int], former_workspaces: Iterable[str]
) -> dict[str, Any]:
    repo = declared.name
    volumes = config.engine_data(repo).glob(f"volumes/{RESERVED_PREFIX}*")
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
        translates=settings.stock_flags == "translate",
        docker_socket=config.repos[repo].docker_socket,
        shared_ports=config.shared_ports,
        others_ports=merged(each for name, other in config.repos.items() if name != repo for each in other.ports),
        writable_paths=declared.writable_paths,
        homes=declared.homes,
        guards_homes=bool(declared.homes) or any(owner_of(volume.name) is not None for volume in volumes),
        users=declared.users,
        groups=declared.groups,
    ).to_document()
