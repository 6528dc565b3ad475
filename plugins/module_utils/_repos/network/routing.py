"""Our route and our routing rules. No flush of the firewall touches them, so they keep the repos apart meanwhile."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..._base.commands import run
from ..._declare.stored import HostConfig

# Marks them as ours; the number is unassigned.
ROUTE_PROTOCOL = "213"
_MAIN_PRIORITY = 32766


def rule_steps(config: HostConfig, listed: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the commands of `ip` that bring the rules in line, given what `ip -json rule` prints.

    Ours follow the lookup of the host's own addresses, and precede any other, such as a VPN's. None is at 0, where a
    rule that is later added with no priority would lose its order. A rule that moves is never absent.
    """
    others = [rule for rule in listed if rule.get("protocol") != ROUTE_PROTOCOL]
    local = min((rule["priority"] for rule in others if rule.get("table") == "local"), default=0)
    following = min((rule["priority"] for rule in others if rule["priority"] > local), default=_MAIN_PRIORITY)
    wanted = {_rule(max(1, following - 1), config.link(repo).interface, config.network) for repo in config.repos}
    ours = [rule for rule in listed if rule not in others]
    found = {_rule(rule["priority"], rule["iif"], f"{rule['dst']}/{rule['dstlen']}") for rule in ours}
    return [
        *(f"rule add {rule}" for rule in sorted(wanted - found)),
        *(f"rule delete {rule}" for rule in sorted(found - wanted)),
    ]


def _rule(priority: int, interface: str, network: str) -> str:
    return f"priority {priority} iif {interface} to {network} protocol {ROUTE_PROTOCOL} prohibit"


def is_routed(config: HostConfig) -> bool:
    routes = run("ip", "route", "show", "proto", ROUTE_PROTOCOL).stdout.split()
    return config.network in routes and not rule_steps(config, _listed_rules())


def set_routing(config: HostConfig) -> None:
    """A config with no repos removes it all."""
    steps = rule_steps(config, _listed_rules())
    run("ip", "route", "flush", "proto", ROUTE_PROTOCOL)
    if config.repos:
        # A repo that has not started has no link, and traffic to its ports must not follow the default route.
        steps.append(f"route add unreachable {config.network} proto {ROUTE_PROTOCOL} metric 1000")
    run("ip", "-4", "-batch", "-", stdin="".join(f"{step}\n" for step in steps))


def _listed_rules() -> list[dict[str, Any]]:
    return list(json.loads(run("ip", "-json", "-4", "rule", "show").stdout or "[]"))
