"""What joins a repo's network namespace to the host: the veth pair, addresses, the gateway and name resolution.

To a repo's daemon that name is its own bridge, where the repo's published ports answer. So the name stays as it is, and
a table in the repo's namespace passes `gpugate_host_ports` on to the host.
"""

from __future__ import annotations

import contextlib
import ipaddress
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

from ..._base.commands import run
from ..._base.files import read_text, write_atomically
from ..._base.ports import merged, spelt, without
from ..._declare.stored import HostConfig, Link

Pool = dict[str, Any]

# Docker's own, in its order, and as many again to stand in for those that the host uses.
_DOCKERS = (*(f"172.{n}.0.0/16" for n in range(17, 32)), *(f"192.168.{n}.0/20" for n in range(0, 256, 16)))
_SPARES = tuple(f"10.{n}.0.0/16" for n in range(224, 255))
# Repos cannot reach these links, so their addresses may be used again.
_OUT_OF_REACH = ("docker0", "br-", "gpugate")


def declared_pools(networks: Iterable[str]) -> list[Pool]:
    return [{"base": network, "size": 24} for network in networks]


def pools_that_avoid(taken: Sequence[IPv4Network]) -> list[Pool]:
    """Return nothing where Docker's own pools will do, or where nothing better is left."""
    free = [pool for pool in map(IPv4Network, (*_DOCKERS, *_SPARES)) if not any(map(pool.overlaps, taken))]
    chosen = [{"base": str(pool), "size": pool.prefixlen} for pool in free[: len(_DOCKERS)]]
    return [] if tuple(pool["base"] for pool in chosen) == _DOCKERS else chosen


def reachable_networks(routes: Iterable[Mapping[str, Any]]) -> list[IPv4Network]:
    """Read what `ip -json route` prints."""
    targets = (route["dst"] for route in routes if not route.get("dev", "").startswith(_OUT_OF_REACH))
    networks = (IPv4Network(target) for target in targets if target != "default")
    # A route wider than a /8 is a VPN's stand-in for the default route.
    return [network for network in networks if network.prefixlen >= 8]


def host_networks() -> list[IPv4Network]:
    # VPNs keep their routes in tables of their own.
    return reachable_networks(json.loads(run("ip", "-json", "-4", "route", "show", "table", "all").stdout or "[]"))


def is_connected(link: Link, view_pid: int) -> bool:
    """The kernel's files tell, so the warden can ask often. A link that loses its address loses its routes too."""
    is_routed = f"\n{link.interface}\t" in _routes("self") and has_default_route(view_pid)
    return is_routed and read_text(_loopback_routing(link)) == "1\n"


def has_default_route(view_pid: int) -> bool:
    return "\neth0\t00000000\t" in _routes(view_pid)


def _routes(process: int | str) -> str:
    with contextlib.suppress(OSError), open(f"/proc/{process}/net/route", "rb", 0) as table:
        return table.readall().decode(errors="replace")
    return ""


def connect(link: Link, view_pid: int) -> None:
    disconnect(link)
    run("ip", "link", "add", link.interface, "type", "veth", "peer", "name", "eth0", "netns", str(view_pid))
    _loopback_routing(link).write_text("1")
    run("ip", "address", "add", f"{link.host_address}/29", "dev", link.interface)
    run("ip", "link", "set", link.interface, "up")
    steps = (
        f"address add {link.repo_address}/29 dev eth0",
        f"address add {link.loopback_address}/29 dev eth0",
        "link set eth0 up",
        f"route add default via {link.host_address}",
    )
    run("nsenter", f"--target={view_pid}", "--net", "ip", "-batch", "-", stdin="\n".join(steps) + "\n")


def disconnect(link: Link) -> None:
    run("ip", "link", "delete", link.interface, check=False)


def _loopback_routing(link: Link) -> Path:
    """It lets ports answer on the host's 127.0.0.1."""
    return Path("/proc/sys/net/ipv4/conf", link.interface, "route_localnet")


_REMOVAL = "add table ip gpugate\ndelete table ip gpugate\n"


def table(repo: str, config: HostConfig) -> str:
    ports = without(merged(config.host_ports), config.repos[repo].ports)
    if not ports:
        return ""
    rule = (
        "ip daddr != 127.0.0.0/8 fib daddr type local "
        f"meta l4proto {{ tcp, udp }} th dport {{ {spelt(ports)} }} dnat to {config.link(repo).host_address}"
    )
    return f"""\
table ip gpugate {{
  chain from_bridges {{
    type nat hook prerouting priority -99; policy accept;
    iifname != "eth0" {rule}
  }}
  chain from_here {{
    type nat hook output priority -99; policy accept;
    {rule}
  }}
}}
"""


def is_loaded(text: str, view_pid: int) -> bool:
    """Only the daemon changes rules in that namespace, and only its own, so a note of what was loaded is enough."""
    return (read_text(_note(view_pid)) or "") == text


def load(text: str, view_pid: int) -> None:
    run("nsenter", f"--target={view_pid}", "--net", "nft", "-f", "-", stdin=_REMOVAL + text)
    write_atomically(_note(view_pid), text)


def _note(view_pid: int) -> Path:
    # The view's /run is its own, and ends with the namespace.
    return Path(f"/proc/{view_pid}/root/run/gateway.nft")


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
