"""Reading the host-wide variables by their table, and checking that they go together and with the repos.

Their names have no prefix here, and one with no value keeps its default.
"""

from __future__ import annotations

import contextlib
import ipaddress
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from .findings import Findings, strictly
from .folders import check_not_inside, check_shareable, check_writable
from .repos import gather_repos
from .rows import filled, gather_rows
from .variables import VARIABLES, Repo, RunSettings

T = TypeVar("T")

_FIRST_UNPRIVILEGED_PORT = 1024
_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_LOOPBACK = re.compile(r"(.+\.)?localhost|127(\.[0-9]+){3}|0\.0\.0\.0|::1?")


def is_loopback(host: str) -> bool:
    return _LOOPBACK.fullmatch(host) is not None


class Service(NamedTuple):
    variable: str
    host: str
    port: int

    @property
    def is_on_loopback(self) -> bool:
        return is_loopback(self.host)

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


def read_variable(name: str, value: object) -> Any:
    return strictly(lambda findings: VARIABLES[name].gather(value, findings))


def read_section(section: type[T], typed: Mapping[str, object]) -> T:
    def gather(findings: Findings) -> T:
        read = gather_rows(section, typed, findings)
        check_kinds(read, findings)
        return filled(section, read)

    return strictly(gather)


def read_declaration(typed: Mapping[str, object]) -> tuple[tuple[Repo, ...], RunSettings]:
    """Read `repos` and the settings beside it, and check that they go together."""
    repos, settings = strictly(lambda findings: gather_declaration(typed, findings))
    return tuple(repos.values()), settings


def gather_declaration(typed: Mapping[str, object], findings: Findings) -> tuple[dict[str, Repo], RunSettings]:
    read = gather_rows(RunSettings, typed, findings)
    repos = gather_repos(typed.get("repos"), findings)
    return repos, checked_settings(read, repos, findings)


def check_kinds(read: Mapping[str, Any], findings: Findings) -> None:
    if (kind := read.get("amd_kind")) and kind == read.get("dri_kind"):
        findings.refuse("gpugate_amd_kind", f"{kind} is also gpugate_dri_kind. Give each a kind of its own.")


def checked_settings(read: Mapping[str, Any], repos: Mapping[str, Repo], findings: Findings) -> RunSettings:
    """`read` has None for a value that was refused."""
    settings = filled(RunSettings, read)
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
    _check_folders(repos, settings, read["data_root"], findings)
    return settings


def _check_folders(repos: Mapping[str, Repo], settings: RunSettings, data_root: str | None, findings: Findings) -> None:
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
