"""What a repo's daemon and gate are configured with, and what is added each time that the daemon starts.

The additions depend on the host's state or are mere defaults. In the file, a change would restart every daemon.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

from .._base import paths
from .._base.changes import Changes
from .._base.commands import run
from .._base.files import make_directory, to_json, write_atomically
from .._base.ports import merged
from .._declare.stored import HostConfig, part
from .._declare.variables import HostSettings, RepoSettings, RunSettings
from .._gate.policy.folders import RESERVED_PREFIX, owner_of
from .._gate.policy.settings import GATE_FILE, GateFile
from .._system import cgroups
from .._system.engine.files import CONTAINERD, STORE_FEATURE, bind_volumes, store_in_use
from .._system.engine.specs import OWN_SPECS
from .network.addresses import declared_pools, host_networks, pools_that_avoid


def write_extras(repo: str, settings: RunSettings, changes: Changes) -> None:
    proxy = to_json({"format": 1, **settings.build_proxy}) if settings.build_proxy else ""
    for file, text in ((paths.registry_ca(repo), "".join(settings.registry_ca)), (paths.build_proxy(repo), proxy)):
        if text:
            # A proxy's URL may hold a password.
            changes.write(file, text, 0o600)
        else:
            changes.remove(file)


def extras_labels(settings: RunSettings) -> list[str]:
    """A daemon restarts when its config changes, and so takes these up."""
    extras = {"registry-ca": list(settings.registry_ca), "build-proxy": dict(settings.build_proxy)}
    return [f"gpugate.{name}={_digest(value)}" for name, value in extras.items() if value]


def _digest(value: object) -> str:
    return hashlib.sha256(to_json(value).encode()).hexdigest()[:12]


_PROXY_KEYS = {"http": "http-proxy", "https": "https-proxy", "no_proxy": "no-proxy"}


def daemon_config(repo: str, config: HostConfig, settings: RunSettings) -> dict[str, Any]:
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
        "cgroup-parent": cgroups.parent_for_daemon(repo),
        "data-root": str(config.engine_data(repo)),
        "default-runtime": "runc",
        "exec-opts": ["native.cgroupdriver=cgroupfs"],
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


def gate_config(repo: str, config: HostConfig, settings: HostSettings, former_workspaces: Iterable[str]) -> str:
    """`settings` has what the repo overrides."""
    own, volumes = config.repos[repo], bind_volumes(config.engine_data(repo), RESERVED_PREFIX)
    stored = GateFile(
        **part(HostSettings, settings),
        **part(RepoSettings, own),
        repo=repo,
        engine_socket=str(paths.engine_socket(repo)),
        workspace=str(config.workspace(repo)),
        loopback_address=config.link(repo).loopback_address,
        ledger_path=paths.LEDGER,
        counters_path=paths.gate_counters(repo),
        others_ports=merged(each for name, other in config.repos.items() if name != repo for each in other.ports),
        former_workspaces=tuple(former_workspaces),
        guards_homes=bool(own.homes) or any(owner_of(volume.name) is not None for volume in volumes),
    )
    return GATE_FILE.text(stored)


# As the daemon sees it. No account but root can look into its /run.
_COMPLETE_FILE = f"{paths.VIEW_DIR}/daemon.json"
_LOG_ROTATION = {"max-size": "100m", "max-file": "5"}
_ETHERNET_MTU = 1500


def completed(declared: Mapping[str, Any], store: str | None, taken: Sequence[IPv4Network]) -> dict[str, Any]:
    pools = pools_that_avoid(taken)
    return {
        "log-opts": _LOG_ROTATION,
        **({"default-address-pools": pools} if pools else {}),
        **declared,
        "cdi-spec-dirs": [str(paths.CDI_DIR), OWN_SPECS],
        "features": {**declared["features"], **({STORE_FEATURE: store == CONTAINERD} if store else {})},
    }


def prepare_daemon(repo: str, config: HostConfig, view_pid: int) -> str:
    """Return the file to start the daemon with."""
    declared = json.loads((paths.repo_config_dir(repo) / "daemon.json").read_text())
    taken = [IPv4Network(config.network), *host_networks()]
    complete = completed(declared, store_in_use(config.engine_data(repo)), taken)
    write_atomically(Path(f"/proc/{view_pid}/root{_COMPLETE_FILE}"), to_json(complete))
    make_directory(Path(f"/proc/{view_pid}/root{OWN_SPECS}"))
    # The daemon's own pulls go over the link, and through none of its bridges.
    mtu = ("mtu", str(declared.get("mtu", _ETHERNET_MTU)))
    run("ip", "link", "set", config.link(repo).interface, *mtu)
    run("nsenter", f"--target={view_pid}", "--net", "ip", "link", "set", "eth0", *mtu)
    return _COMPLETE_FILE
