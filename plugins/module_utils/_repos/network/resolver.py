"""Which name servers the repos ask."""

from __future__ import annotations

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._base.files import read_text

RESOLVER_FILES = (Path("/etc/resolv.conf"), Path("/run/systemd/resolve/resolv.conf"))
_RESOLVED_STUBS = ("127.0.0.53", "127.0.0.54")


@dataclass(frozen=True)
class Resolver:
    servers: tuple[str, ...] = ()
    # A resolver on the host's loopback, to which the firewall relays the repos' questions.
    loopback: str | None = None
    options: tuple[str, ...] = ()

    def resolv_conf(self, host_address: str) -> str:
        servers = [host_address] if self.loopback else self.servers
        return "".join(f"{line}\n" for line in (*(f"nameserver {server}" for server in servers), *self.options))


def choose_resolver(declared: Sequence[str], host_file: str, resolved_upstream_file: str) -> Resolver:
    servers = list(declared) or _servers(host_file)
    if servers and servers[0] in _RESOLVED_STUBS:
        # The stub answers only what arrives on the loopback interface, so ask its upstreams, as Docker does.
        servers = _servers(resolved_upstream_file)
    options = tuple(line.strip() for line in host_file.splitlines() if line.startswith(("search", "domain", "options")))
    if servers and servers[0].startswith("127."):
        return Resolver(loopback=servers[0], options=options)
    return Resolver(tuple(server for server in servers if not server.startswith("127.")), options=options)


def host_resolver(declared: Sequence[str]) -> Resolver:
    return choose_resolver(declared, *(read_text(file) or "" for file in RESOLVER_FILES))


def _servers(resolv_conf: str) -> list[str]:
    entries = (line.split() for line in resolv_conf.splitlines())
    return [words[1] for words in entries if len(words) > 1 and words[0] == "nameserver" and _is_ipv4(words[1])]


def _is_ipv4(text: str) -> bool:
    try:
        ipaddress.IPv4Address(text)
    except ValueError:
        return False
    return True
