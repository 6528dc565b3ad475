"""Loading and removing our nftables tables and our route, and nobody else's."""

from __future__ import annotations

import hashlib
from pathlib import Path

from ..._common import paths
from ..._common.commands import find_program, run
from ..._common.files import read_text, to_json, write_atomically
from ..._system.host_config import HostConfig
from . import other_firewalls, ruleset
from .resolver import Resolver
from .shared_ports import read_leases

_FORWARDING = Path("/proc/sys/net/ipv4/ip_forward")
# Marks our route as ours; the number is unassigned.
ROUTE_PROTOCOL = "213"


def is_loaded(config: HostConfig, resolver: Resolver) -> bool:
    if not all(map(find_program, ("nft", "iptables", "ip"))):
        return False
    return (
        read_text(_receipt_file()) == _receipt(ruleset.script(config, resolver.loopback, read_leases()))
        and other_firewalls.let_us_decide()
        and config.network in _our_routes()
        and _FORWARDING.read_text().strip() == "1"
    )


def load_tables(config: HostConfig, resolver: Resolver) -> None:
    script = ruleset.script(config, resolver.loopback, read_leases())
    run("nft", "-f", "-", stdin=script)
    write_atomically(_receipt_file(), _receipt(script))


def load(config: HostConfig, resolver: Resolver) -> None:
    load_tables(config, resolver)
    # A repo that has not started has no link, and traffic to its ports must not follow the default route.
    run("ip", "route", "flush", "proto", ROUTE_PROTOCOL)
    run("ip", "route", "add", "unreachable", config.network, "proto", ROUTE_PROTOCOL, "metric", "1000")
    _FORWARDING.write_text("1")
    other_firewalls.add_passes()


def is_present() -> bool:
    return bool(find_program("nft")) and any(map(_listing, ruleset.TABLES))


def remove() -> None:
    """Forwarding stays on: the machine's Docker may have come to rely on it."""
    other_firewalls.remove_passes()
    run("ip", "route", "flush", "proto", ROUTE_PROTOCOL)
    run("nft", "-f", "-", stdin=ruleset.REMOVAL)


def _receipt_file() -> Path:
    return paths.RUN_DIR / "firewall.json"


def _receipt(script: str) -> str:
    """nft lists rules in a spelling of its own, so they are compared with how it listed them when they were loaded."""
    digests = [hashlib.sha256(text.encode()).hexdigest() for text in (script, *map(_listing, ruleset.TABLES))]
    return to_json({"format": 1, "digests": digests})


def _listing(table: str) -> str:
    return run("nft", "--stateless", "list", "table", *table.split(), check=False).stdout


def _our_routes() -> list[str]:
    return run("ip", "route", "show", "proto", ROUTE_PROTOCOL).stdout.split()
