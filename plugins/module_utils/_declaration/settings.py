"""The host-wide `gpugate_*` variables that shape the repos."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from .._common import paths
from . import values
from .repos import Repo, place, repo_name
from .values import DeclarationError

_SYSTEM_TREES = ("/dev", "/proc", "/sys", "/run", "/var/run", "/etc", "/boot")
_PRIVATE_TREES = ("/var/lib/docker", "/var/lib/containerd", str(paths.STATE_DIR))


@dataclass(frozen=True)
class Settings:
    data_root: str = str(paths.DEFAULT_DATA_ROOT)
    inventory_path: str = str(paths.DEFAULT_INVENTORY)
    cuda_check: str = "warn"
    network: str = "10.210.0.0/16"
    dns: tuple[str, ...] = ()
    host_ports: tuple[tuple[int, int], ...] = ()
    registry_mirrors: tuple[str, ...] = ()
    insecure_registries: tuple[str, ...] = ()
    proxy: Mapping[str, str] = field(default_factory=dict)
    metrics_file: str | None = None
    purge_repos: tuple[str, ...] = ()
    allow_reload: bool = False


def read_settings(typed: Mapping[str, object]) -> Settings:
    """Read settings that are named without their `gpugate_` prefix. One with no value keeps its default."""
    return Settings(
        **{
            name: read(typed[name], f"gpugate_{name}")
            for name, read in SETTING_READERS.items()
            if typed.get(name) not in (None, "")
        }
    )


def check_together(repos: Sequence[Repo], settings: Settings) -> None:
    if len(repos) > ipaddress.IPv4Network(settings.network).num_addresses // 8:
        raise DeclarationError("gpugate_network", "is too small. Each repo takes eight addresses.")
    for index, repo in enumerate(repos):
        if repo.name in settings.purge_repos:
            raise DeclarationError(
                "gpugate_purge_repos", f"{repo.name} is still in gpugate_repos. Take it out of one of the two."
            )
        for path in repo.read_only_paths:
            check_shareable(path, settings.data_root, f"{place(index, repo.name)}.read_only_paths")


def check_shareable(path: str, data_root: str, where: str) -> None:
    if tree := _overlapping_tree(path, (*_SYSTEM_TREES, *_PRIVATE_TREES, data_root)):
        raise DeclarationError(
            where, f"{path} overlaps {tree}, which holds devices, secrets or other repos' files. Name a data folder."
        )


def _overlapping_tree(path: str, trees: Sequence[str]) -> str | None:
    given = PurePosixPath(path)
    return next((t for t in trees if given.is_relative_to(t) or PurePosixPath(t).is_relative_to(given)), None)


def _unit_safe_path(value: object, where: str) -> str:
    path = values.absolute_path(value, where)
    if not re.fullmatch(r"[A-Za-z0-9_./-]+", path):
        raise DeclarationError(where, f"{path!r} goes into unit files. Use only letters, digits and _ . / - in it.")
    return path


def _data_root(value: object, where: str) -> str:
    path = _unit_safe_path(value, where)
    if tree := _overlapping_tree(path, (*_SYSTEM_TREES, *_PRIVATE_TREES, "/usr", "/tmp", "/var/tmp")):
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
    entries = values.mapping(value, where, ("http", "https", "no_proxy"))
    proxy: dict[str, str] = {key: _url(entries[key], f"{where}.{key}") for key in ("http", "https") if key in entries}
    if "no_proxy" in entries:
        proxy["no_proxy"] = ",".join(values.each(entries["no_proxy"], f"{where}.no_proxy", values.text))
    return proxy


def _list_of(read: Callable[[object, str], object]) -> Callable[[object, str], object]:
    return lambda value, where: values.each(value, where, read)


SETTING_READERS: Mapping[str, Callable[[object, str], Any]] = {
    "data_root": _data_root,
    "inventory_path": _unit_safe_path,
    "cuda_check": lambda value, where: values.choice(value, where, ("off", "warn", "refuse")),
    "network": _network,
    "dns": _list_of(_address),
    "host_ports": _list_of(values.port_range),
    "registry_mirrors": _list_of(_mirror),
    "insecure_registries": _list_of(_registry),
    "proxy": _proxy,
    "metrics_file": _metrics_file,
    "purge_repos": _list_of(repo_name),
    "allow_reload": values.boolean,
}
