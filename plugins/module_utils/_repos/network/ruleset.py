"""The text of our nftables tables. Only numbers and parsed addresses go into it.

Ubuntu 22.04's nftables takes many more words for keywords, `version` among them, and no chain may be named by one.
"""

from __future__ import annotations

from ..._common.port_ranges import covers
from ..._system.host_config import HostConfig
from .shared_ports import PROTOCOLS, Leases

# Address translation has a table of the family `ip`, since WSL's older kernels cannot use `fib` in the other.
FILTER_TABLE, NAT_TABLE = TABLES = ("inet gpugate", "ip gpugate")
REMOVAL = "".join(f"add table {table}\ndelete table {table}\n" for table in TABLES)
_LINKS = '"gpugate*"'
_TRANSPORT = "meta l4proto { tcp, udp } th dport"


def _chains(config: HostConfig, loopback_resolver: str | None, leases: Leases) -> dict[str, list[str]]:
    """A repo reaches the outside, the host's DNS and `host_ports`. It is reached only through the ports that it has."""
    links = {repo: config.link(repo) for repo in sorted(config.repos)}
    published = [(links[name], ports) for name in links for ports in _published(name, config, leases)]
    public = [f"{ports} dnat to {link.repo_address}" for link, ports in published]
    relay = [loopback_resolver] if loopback_resolver else []
    return {
        # The links route loopback addresses, so nothing may arrive on them with one.
        "arrival": [
            "type filter hook prerouting priority raw; policy accept;",
            f"iifname != {_LINKS} accept",
            "ip daddr 127.0.0.0/8 drop",
            *(f'iifname "{link.interface}" ip saddr {link.subnet} accept' for link in links.values()),
            "drop",
        ],
        "publish": [
            "type nat hook prerouting priority dstnat - 1; policy accept;",
            *(f"iifname {_LINKS} ip daddr {config.network} {_TRANSPORT} 53 dnat to {server}" for server in relay),
            *(f"iifname != {_LINKS} ip daddr != 127.0.0.0/8 fib daddr type local {rule}" for rule in public),
        ],
        "publish_locally": [
            "type nat hook output priority -101; policy accept;",
            *(f"ip daddr 127.0.0.1 {ports} dnat to {link.loopback_address}" for link, ports in published),
            *(f"ip daddr != 127.0.0.0/8 fib daddr type local {rule}" for rule in public),
        ],
        # Loopback resolvers often answer loopback clients only.
        "relay_dns": [
            "type nat hook input priority 100; policy accept;",
            *(f"iifname {_LINKS} ip daddr {server} {_TRANSPORT} 53 snat to 127.0.0.1" for server in relay),
        ],
        "translate": [
            "type nat hook postrouting priority srcnat; policy accept;",
            f"iifname {_LINKS} masquerade",
            f"oifname {_LINKS} ip saddr 127.0.0.0/8 masquerade",
        ],
        "to_host": [
            "type filter hook input priority filter - 1; policy accept;",
            f"iifname != {_LINKS} accept",
            "ct state established,related accept",
            *(f"{_ports(ports)} accept" for ports in ((53, 53), *config.host_ports)),
            "reject",
        ],
        "through_host": [
            "type filter hook forward priority filter - 1; policy accept;",
            "ct state established,related accept",
            *(f"iifname {_LINKS} oifname {inside} reject" for inside in (_LINKS, '"docker0"', '"br-*"')),
            # A port that the machine's own Docker publishes, whatever its bridge is called.
            f"iifname {_LINKS} ct status dnat reject",
            f"oifname {_LINKS} ct status dnat accept",
            f"oifname {_LINKS} reject",
        ],
    }


def script(config: HostConfig, loopback_resolver: str | None, leases: Leases | None = None) -> str:
    """Return one transaction that replaces our tables and touches no other."""
    bodies = dict.fromkeys(TABLES, "")
    for name, rules in _chains(config, loopback_resolver, leases or {}).items():
        table = NAT_TABLE if rules[0].startswith("type nat") else FILTER_TABLE
        bodies[table] += f"  chain {name} {{\n" + "".join(f"    {rule}\n" for rule in rules) + "  }\n"
    return REMOVAL + "".join(f"table {table} {{\n{body}}}\n" for table, body in bodies.items())


def _published(repo: str, config: HostConfig, leases: Leases) -> list[str]:
    """Return matches for the repo's own ports, and for those of its leases that the config still allows."""
    shared, matches = config.ports_to_share(), [_ports(ports) for ports in config.repos[repo].ports]
    lent = sorted(port for port, holder in leases.items() if holder == repo and covers(shared, port.number))
    for protocol in PROTOCOLS:
        if numbers := [str(port.number) for port in lent if port.protocol == protocol]:
            matches.append(f"{protocol} dport {{ {', '.join(numbers)} }}")
    return matches


def _ports(ports: tuple[int, int]) -> str:
    low, high = ports
    return f"{_TRANSPORT} {low}" + (f"-{high}" if high > low else "")
