"""What joins a repo's network namespace to the host: the veth pair, and the way to `host-gateway`.

To a repo's daemon that name is its own bridge, where the repo's published ports answer. So the name stays as it is, and
a table in the repo's namespace passes `gpugate_host_ports` on to the host. That table also refuses link-local
addresses, as the host's does, since no flush of the host's firewall touches it.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

from ..._base import paths
from ..._base.commands import run
from ..._base.files import read_text, write_atomically
from ..._base.ports import merged, spelt, without
from ..._declare.stored import HostConfig, Link
from .firewall import link_local_rules
from .resolver import Resolver

_REMOVAL = "add table ip gpugate\ndelete table ip gpugate\n"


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


def table(repo: str, config: HostConfig, resolver: Resolver) -> str:
    leaving = ['oifname != "eth0" accept', "ct state established,related accept", *link_local_rules(config, resolver)]
    chains = {
        "leaving_bridges": ["type filter hook forward priority -1; policy accept;", *leaving],
        "leaving_here": ["type filter hook output priority -1; policy accept;", *leaving],
    }
    if ports := without(merged(config.host_ports), config.repos[repo].ports):
        rule = (
            "ip daddr != 127.0.0.0/8 fib daddr type local "
            f"meta l4proto {{ tcp, udp }} th dport {{ {spelt(ports)} }} dnat to {config.link(repo).host_address}"
        )
        chains["from_bridges"] = ["type nat hook prerouting priority -99; policy accept;", f'iifname != "eth0" {rule}']
        chains["from_here"] = ["type nat hook output priority -99; policy accept;", rule]
    lines = [line for name, rules in chains.items() for line in (f"chain {name} {{", *rules, "}")]
    return "".join(f"{line}\n" for line in ("table ip gpugate {", *lines, "}"))


def is_loaded(text: str, view_pid: int) -> bool:
    """Only the daemon changes rules in that namespace, and only its own, so a note of what was loaded is enough."""
    return (read_text(_note(view_pid)) or "") == text


def load(text: str, view_pid: int) -> None:
    run("nsenter", f"--target={view_pid}", "--net", "nft", "-f", "-", stdin=_REMOVAL + text)
    write_atomically(_note(view_pid), text)


def _note(view_pid: int) -> Path:
    # The view's /run is its own, and ends with the namespace.
    return Path(f"/proc/{view_pid}/root{paths.VIEW_DIR}/gateway.nft")
