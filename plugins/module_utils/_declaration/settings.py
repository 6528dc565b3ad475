"""The host-wide `gpugate_*` variables that shape the repos."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .._common import paths
from .._common.port_ranges import Ranges
from .._common.trees import CLOSED_TREES, overlapping_tree
from . import daemon_defaults, values
from .findings import Findings, strictly
from .host_services import services
from .keys import read_keys
from .repos import Repo, gather_repos, repo_name
from .shared_paths import check_not_inside, check_shareable, check_writable
from .values import DeclarationError

PROXY_KEYS = ("http", "https", "no_proxy")
_FIRST_UNPRIVILEGED_PORT = 1024


@dataclass(frozen=True)
class Settings:
    data_root: str = str(paths.DEFAULT_DATA_ROOT)
    inventory_path: str = str(paths.DEFAULT_INVENTORY)
    cuda_check: str = "warn"
    host_shells: str = "report"
    network: str = "10.210.0.0/16"
    dns: tuple[str, ...] = ()
    host_ports: tuple[tuple[int, int], ...] = ()
    shared_ports: Ranges = ()
    stock_flags: str = "refuse"
    registry_mirrors: tuple[str, ...] = ()
    insecure_registries: tuple[str, ...] = ()
    proxy: Mapping[str, str] = field(default_factory=dict)
    build_proxy: Mapping[str, str] = field(default_factory=dict)
    registry_ca: tuple[str, ...] = ()
    default_shm_size: int | None = None
    default_ulimits: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    default_socket: bool = False
    image_store: str = "auto"
    address_pools: tuple[str, ...] = ()
    mtu: int | None = None
    metrics_file: str | None = None
    purge_repos: tuple[str, ...] = ()
    allow_reload: bool = False
    allow_untested: bool = False

    def of_repo(self, repo: Repo) -> Settings:
        """Return them with what the repo overrides."""
        return replace(self, stock_flags=repo.stock_flags or self.stock_flags)


def read_settings(typed: Mapping[str, object]) -> Settings:
    """Read settings that are named without their `gpugate_` prefix. One with no value keeps its default."""
    read = strictly(lambda findings: _gather_settings(typed, findings))
    return Settings(**read)


def read_declaration(typed: Mapping[str, object]) -> tuple[tuple[Repo, ...], Settings]:
    """Read `repos` and the settings beside it, and check that they go together."""
    repos, settings = strictly(lambda findings: gather_declaration(typed, findings))
    return tuple(repos.values()), settings


def gather_declaration(typed: Mapping[str, object], findings: Findings) -> tuple[dict[str, Repo], Settings]:
    read = _gather_settings(typed, findings)
    settings = Settings(**{name: value for name, value in read.items() if value is not None})
    repos = gather_repos(typed["repos"], findings)
    if len(repos) > ipaddress.IPv4Network(settings.network).num_addresses // 8:
        findings.refuse("gpugate_network", "is too small. Each repo takes eight addresses.")
    for pool in filter(
        ipaddress.IPv4Network(settings.network).overlaps, map(ipaddress.IPv4Network, settings.address_pools)
    ):
        findings.refuse("gpugate_address_pools", f"{pool} overlaps gpugate_network, {settings.network}. Move one.")
    if settings.shared_ports and settings.shared_ports[0][0] < _FIRST_UNPRIVILEGED_PORT:
        findings.warn(
            "gpugate_shared_ports",
            "has ports below 1024, so a repo could take that of a service such as sshd while it is down.",
        )
    for name in sorted({repo.name for repo in repos.values()} & set(settings.purge_repos)):
        findings.refuse("gpugate_purge_repos", f"{name} is still in gpugate_repos. Take it out of one of the two.")
    for service in services(settings.registry_mirrors, settings.proxy, settings.build_proxy):
        if service.is_on_loopback:
            findings.warn(service.variable, service.loopback_advice)
    _check_folders(repos, settings, read.get("data_root", settings.data_root), findings)
    return repos, settings


def _check_folders(repos: Mapping[str, Repo], settings: Settings, data_root: str | None, findings: Findings) -> None:
    own_files = [place for place in (data_root, settings.inventory_path, settings.metrics_file) if place]
    writable = set()
    for where, repo in repos.items():
        for path in repo.read_only_paths:
            check_shareable(path, data_root, f"{where}.read_only_paths", findings)
        for path in repo.writable_paths:
            mistakes = len(findings.mistakes)
            check_writable(path, own_files, f"{where}.writable_paths", findings)
            writable |= {path} if len(findings.mistakes) == mistakes else set()
    for where, repo in repos.items():
        for key in ("read_only_paths", "writable_paths"):
            for path in getattr(repo, key):
                check_not_inside(path, sorted(writable), f"{where}.{key}", findings)


def _gather_settings(typed: Mapping[str, object], findings: Findings) -> dict[str, Any]:
    """Return the settings that have a value, with None for each that was refused."""
    given = {name: value for name, value in typed.items() if value not in (None, "")}
    return {
        **{n: findings.attempt(read, given[n], f"gpugate_{n}") for n, read in _VALUE_READERS.items() if n in given},
        **{n: findings.each(given[n], f"gpugate_{n}", read) for n, read in _ENTRY_READERS.items() if n in given},
    }


def _unit_safe_path(value: object, where: str) -> str:
    path = values.absolute_path(value, where)
    if not re.fullmatch(r"[A-Za-z0-9_./-]+", path):
        raise DeclarationError(where, f"{path!r} goes into unit files. Use only letters, digits and _ . / - in it.")
    return path


def _data_root(value: object, where: str) -> str:
    path = _unit_safe_path(value, where)
    if tree := overlapping_tree(path, (*CLOSED_TREES, "/usr", "/tmp", "/var/tmp")):
        raise DeclarationError(where, f"{path} overlaps {tree}. Name a folder of its own, like /srv/gpugate.")
    return path


def _metrics_file(value: object, where: str) -> str:
    path = values.absolute_path(value, where)
    if not path.endswith(".prom"):
        raise DeclarationError(
            where, f"{path} must name a file ending in .prom, the only kind that the exporter reads."
        )
    return path


def _network(value: object, where: str) -> str:
    try:
        return str(ipaddress.IPv4Network(str(value).strip()))
    except ValueError as error:
        raise DeclarationError(where, f"{error}. Write an IPv4 network, like 10.210.0.0/16.") from error


def _address_pool(value: object, where: str) -> str:
    pool = _network(value, where)
    if ipaddress.IPv4Network(pool).prefixlen > 23:
        raise DeclarationError(where, f"{pool} is too small. Each Docker network takes a /24, so give a /23 or more.")
    return pool


def _address(value: object, where: str) -> str:
    try:
        return str(ipaddress.IPv4Address(str(value).strip()))
    except ValueError as error:
        raise DeclarationError(where, f"{value!r} is not an IPv4 address. List several like [a, b].") from error


def _url(value: object, where: str) -> str:
    # The value is not repeated: it may hold a password.
    if not re.fullmatch(r"(https?|socks5h?)://[!-~]+", str(value).strip()):
        raise DeclarationError(where, "is not a URL. Write it like https://host:port, with no spaces.")
    return str(value).strip()


def _registry(value: object, where: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9.-]+(:[0-9]+|/[0-9]+)?", str(value).strip()):
        raise DeclarationError(where, f"{value!r} is not a registry. Write host:port, or a network like 10.0.0.0/24.")
    return str(value).strip()


def _mirror(value: object, where: str) -> str:
    if not re.fullmatch(r"https?://[A-Za-z0-9.:-]+(/[A-Za-z0-9_./-]*)?", str(value).strip()):
        raise DeclarationError(where, "is not a mirror's URL. Write it like https://host:port, with no credentials.")
    return str(value).strip()


def _proxy(value: object, where: str) -> dict[str, str]:
    if not isinstance(value, Mapping):
        # The value is not repeated: it may hold a password.
        raise DeclarationError(where, "expected `key: value` lines, like {http: URL, https: URL, no_proxy: [a, b]}.")
    findings = Findings()
    proxy = {}
    for key, entry in (read_keys(value, where, PROXY_KEYS, findings) or {}).items():
        if entry is not None and key == "no_proxy":
            proxy[key] = ",".join(findings.each(entry, f"{where}.{key}", values.text))
        elif entry is not None:
            proxy[key] = findings.attempt(_url, entry, f"{where}.{key}") or ""
    findings.raise_mistakes()
    return proxy


_VALUE_READERS: Mapping[str, Callable[[object, str], object]] = {
    "data_root": _data_root,
    "inventory_path": _unit_safe_path,
    "cuda_check": lambda value, where: values.choice(value, where, ("off", "warn", "refuse")),
    "stock_flags": values.stock_flags,
    "shared_ports": values.port_ranges,
    "host_shells": lambda value, where: values.choice(value, where, ("report", "deny")),
    "network": _network,
    "proxy": _proxy,
    "build_proxy": _proxy,
    "default_shm_size": values.shared_memory_bytes,
    "default_ulimits": daemon_defaults.ulimits,
    "default_socket": values.boolean,
    "image_store": lambda value, where: values.choice(value, where, ("auto", "classic", "containerd")),
    "mtu": lambda value, where: values.whole_number(value, where, 576, 65535),
    "metrics_file": _metrics_file,
    "allow_reload": values.boolean,
    "allow_untested": values.boolean,
}
# The settings that are lists, each with the reader of one entry.
_ENTRY_READERS: Mapping[str, Callable[[object, str], object]] = {
    "dns": _address,
    "address_pools": _address_pool,
    "host_ports": values.port_range,
    "registry_mirrors": _mirror,
    "insecure_registries": _registry,
    "registry_ca": daemon_defaults.certificates,
    "purge_repos": repo_name,
}
SETTING_NAMES = (*_VALUE_READERS, *_ENTRY_READERS)
