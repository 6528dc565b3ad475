"""The addresses that a repo's own networks are made from. They keep off those that the host can reach."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from ipaddress import IPv4Network
from typing import Any

from ..._base.commands import run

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
