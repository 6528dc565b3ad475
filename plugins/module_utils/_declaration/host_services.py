"""The mirrors and proxies that a repo's daemon connects to. Its network is its own, and not the host's."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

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
