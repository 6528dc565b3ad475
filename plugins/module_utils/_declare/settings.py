"""The host-wide `gpugate_*` variables that shape the repos, their daemons and their containers."""

from __future__ import annotations

import base64
import binascii
import contextlib
import ipaddress
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .._base import paths
from .._base.paths import CLOSED_TREES, overlapping_tree
from .._base.ports import Ranges
from . import values
from .findings import Findings, read_keys, strictly
from .folders import check_not_inside, check_shareable, check_writable
from .repos import Repo, gather_repos, repo_name
from .values import DeclarationError

# Docker's, but for rtprio, which the gate refuses too.
_ULIMITS = (
    *("core", "cpu", "data", "fsize", "locks", "memlock", "msgqueue", "nice", "nofile", "nproc", "rss", "rttime"),
    *("sigpending", "stack"),
)
_LIMIT = r"(-1|[0-9]{1,18})"
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")


def certificates(value: object, where: str) -> str:
    """Return them as PEM, whatever YAML has done to their lines. The value is never repeated: it may be a key."""
    if "PRIVATE KEY" in str(value):
        raise DeclarationError(where, "holds a private key. Give the CA's certificate alone.")
    bodies = ["".join(body.split()) for body in _CERTIFICATE.findall(str(value))]
    if not bodies or len(bodies) != str(value).count("-----BEGIN") or not all(map(_is_whole, bodies)):
        raise DeclarationError(
            where, "is not the whole text of a PEM certificate. Write it like \"{{ lookup('file', 'ca.pem') }}\"."
        )
    lines = ("\n".join(re.findall(".{1,64}", body)) for body in bodies)
    return "".join(f"-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n" for text in lines)


def _is_whole(body: str) -> bool:
    """A certificate starts with its own length."""
    try:
        der = base64.b64decode(body, validate=True)
    except binascii.Error:
        return False
    return der[:2] == b"\x30\x82" and int.from_bytes(der[2:4], "big") == len(der) - 4


def ulimits(value: object, where: str) -> dict[str, tuple[int, int]]:
    findings = Findings()
    entries = read_keys(value, where, _ULIMITS, findings) or {}
    limits = {name: findings.attempt(_ulimit, entry, f"{where}.{name}") for name, entry in entries.items()}
    findings.raise_mistakes()
    return {name: limit for name, limit in limits.items() if limit}


def _ulimit(value: object, where: str) -> tuple[int, int]:
    typed = f"{value.get('soft')}:{value.get('hard')}" if isinstance(value, Mapping) and len(value) == 2 else value
    match = re.fullmatch(f"{_LIMIT}(?: *: *{_LIMIT})?", str(typed).strip().lower().replace("unlimited", "-1"))
    if not match:
        raise DeclarationError(
            where, f"{value!r} is not a limit. Write a number, -1 for none, or {{soft: 1, hard: 2}}."
        )
    soft, hard = int(match[1]), int(match[2] or match[1])
    if hard != -1 and not 0 <= soft <= hard:
        raise DeclarationError(where, f"the soft limit {soft} is above the hard limit {hard}. Swap them.")
    if where.endswith(".nofile") and hard == -1:
        raise DeclarationError(where, "Linux has no unlimited nofile, so no container would start. Write 1048576.")
    return soft, hard


_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_LOOPBACK = re.compile(r"(.+\.)?localhost|127(\.[0-9]+){3}|0\.0\.0\.0|::1?")


class Service(NamedTuple):
    variable: str
    host: str
    port: int

    @property
    def is_on_loopback(self) -> bool:
        return _LOOPBACK.fullmatch(self.host) is not None

    @property
    def loopback_advice(self) -> str:
        return (
            f"{self.host} is each repo's own loopback, so no repo reaches the host's port {self.port} there. Write "
            f"the host's own address, let the service listen on it, and add {self.port} to gpugate_host_ports."
        )


def services(mirrors: Iterable[str], proxy: Mapping[str, str], build_proxy: Mapping[str, str]) -> Iterator[Service]:
    urls = [("gpugate_registry_mirrors", url) for url in mirrors]
    for variable, proxies in (("gpugate_proxy", proxy), ("gpugate_build_proxy", build_proxy)):
        urls += [(f"{variable}.{key}", url) for key, url in proxies.items() if key != "no_proxy"]
    for variable, url in urls:
        with contextlib.suppress(KeyError, ValueError):
            parts = urlsplit(url)
            yield Service(variable, parts.hostname or "", parts.port or _DEFAULT_PORTS[parts.scheme])


PROXY_KEYS = ("http", "https", "no_proxy")
_FIRST_UNPRIVILEGED_PORT = 1024


@dataclass(frozen=True)
class HostSettings:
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
    default_shm_size: int | None = None
    default_ulimits: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    default_socket: bool = False
    image_store: str = "auto"
    address_pools: tuple[str, ...] = ()
    mtu: int | None = None
    metrics_file: str | None = None


@dataclass(frozen=True)
class Settings(HostSettings):
    proxy: Mapping[str, str] = field(default_factory=dict)
    build_proxy: Mapping[str, str] = field(default_factory=dict)
    registry_ca: tuple[str, ...] = ()
    purge_repos: tuple[str, ...] = ()
    allow_stop: bool = False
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
    "default_ulimits": ulimits,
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
    "registry_ca": certificates,
    "purge_repos": repo_name,
}
SETTING_NAMES = (*_VALUE_READERS, *_ENTRY_READERS)
