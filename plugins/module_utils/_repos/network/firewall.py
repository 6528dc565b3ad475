"""Loading and removing our firewall rules and our route, and nobody else's."""

from __future__ import annotations

import hashlib
from pathlib import Path

from ..._common.commands import find_program, run
from ..._system.host_config import HostConfig
from . import ruleset
from .resolver import Resolver

_FORWARDING = Path("/proc/sys/net/ipv4/ip_forward")
# A drop in any table is final, and the machine's Docker makes iptables drop forwarded packets. Our table has the say.
_PASSES = [("FORWARD", side, "gpugate+", "-j", "ACCEPT") for side in ("-i", "-o")]
# Marks our route as ours; the number is unassigned.
ROUTE_PROTOCOL = "213"


def is_loaded(config: HostConfig, resolver: Resolver) -> bool:
    if not all(map(find_program, ("nft", "iptables", "ip"))):
        return False
    listing = run("nft", "list", "chain", *ruleset.TABLE.split(), "version", check=False).stdout
    return (
        _version(config, resolver) in listing
        and all(map(_has_pass, _PASSES))
        and config.network in _our_routes()
        and _FORWARDING.read_text().strip() == "1"
    )


def load(config: HostConfig, resolver: Resolver) -> None:
    version = {"version": [f'return comment "{_version(config, resolver)}"']}
    run("nft", "-f", "-", stdin=ruleset.script({**ruleset.chains(config, resolver.loopback), **version}))
    for rule in _PASSES:
        if not _has_pass(rule):
            run("iptables", "-w", "-I", *rule)
    # A repo that has not started has no link, and traffic to its ports must not follow the default route.
    run("ip", "route", "flush", "proto", ROUTE_PROTOCOL)
    run("ip", "route", "add", "unreachable", config.network, "proto", ROUTE_PROTOCOL, "metric", "1000")
    _FORWARDING.write_text("1")


def is_present() -> bool:
    return bool(find_program("nft")) and run("nft", "list", "table", *ruleset.TABLE.split(), check=False).code == 0


def remove() -> None:
    """Forwarding stays on: the machine's Docker may have come to rely on it."""
    for rule in _PASSES:
        while _has_pass(rule):
            run("iptables", "-w", "-D", *rule)
    run("ip", "route", "flush", "proto", ROUTE_PROTOCOL)
    run("nft", "delete", "table", *ruleset.TABLE.split())


def _version(config: HostConfig, resolver: Resolver) -> str:
    return hashlib.sha256(ruleset.script(ruleset.chains(config, resolver.loopback)).encode()).hexdigest()[:16]


def _has_pass(rule: tuple[str, ...]) -> bool:
    return run("iptables", "-w", "-C", *rule, check=False).code == 0


def _our_routes() -> list[str]:
    return run("ip", "route", "show", "proto", ROUTE_PROTOCOL).stdout.split()
