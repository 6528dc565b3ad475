"""Our nftables tables, and loading them with all else that the repos' traffic needs on the host.

Ubuntu 22.04's nftables takes many more words for keywords, `version` among them, and no chain may be named by one.
"""

from __future__ import annotations

import hashlib
from pathlib import Path

from ..._base import paths
from ..._base.commands import find_program, run
from ..._base.files import read_text, write_atomically
from ..._base.ports import covers
from ..._declare.stored import HostConfig
from .passes import add_passes, let_us_decide, remove_passes
from .ports import PROTOCOLS, Leases, read_leases
from .resolver import Resolver
from .routing import is_routed, set_routing

# Address translation has a table of the family `ip`, since WSL's older kernels cannot use `fib` in the other.
FILTER_TABLE, NAT_TABLE = TABLES = ("inet gpugate", "ip gpugate")
REMOVAL = "".join(f"add table {table}\ndelete table {table}\n" for table in TABLES)
_LINKS = '"gpugate*"'
_TRANSPORT = "meta l4proto { tcp, udp } th dport"
# A cloud gives the host's credentials to whoever asks from its address. Alibaba's and Azure's have an address of
# their own besides.
_LINK_LOCAL = "169.254.0.0/16, 100.100.100.200, 168.63.129.16"
_FORWARDING = Path("/proc/sys/net/ipv4/ip_forward")


def link_local_rules(config: HostConfig, resolver: Resolver) -> list[str]:
    """They end a chain. On some clouds the resolver has the metadata service's address, so only its port is open."""
    return [
        *(f"ip daddr {server} {_TRANSPORT} 53 accept" for server in resolver.servers),
        *(f"ip daddr {address} accept" for address in config.link_local_access),
        f"ip daddr {{ {_LINK_LOCAL} }} reject",
    ]


def _chains(config: HostConfig, resolver: Resolver, leases: Leases) -> dict[str, list[str]]:
    """A repo reaches the outside, the host's DNS and `host_ports`. It is reached only through the ports that it has."""
    links = {repo: config.link(repo) for repo in sorted(config.repos)}
    published = [(links[name], ports) for name in links for ports in _published(name, config, leases)]
    public = [f"{ports} dnat to {link.repo_address}" for link, ports in published]
    relay = [resolver.loopback] if resolver.loopback else []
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
            *(f"iifname {_LINKS} {rule}" for rule in link_local_rules(config, resolver)),
        ],
    }


def script(config: HostConfig, resolver: Resolver, leases: Leases | None = None) -> str:
    """Return one transaction that replaces our tables and touches no other."""
    bodies = dict.fromkeys(TABLES, "")
    for name, rules in _chains(config, resolver, leases or {}).items():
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


def is_loaded(config: HostConfig, resolver: Resolver) -> bool:
    if not all(map(find_program, ("nft", "iptables", "ip"))):
        return False
    return (
        read_text(receipt_file()) == _receipt(script(config, resolver, read_leases()))
        and let_us_decide()
        and is_routed(config)
        and _FORWARDING.read_text().strip() == "1"
    )


def load_tables(config: HostConfig, resolver: Resolver) -> None:
    text = script(config, resolver, read_leases())
    run("nft", "-f", "-", stdin=text)
    write_atomically(receipt_file(), _receipt(text))


def load(config: HostConfig, resolver: Resolver) -> None:
    load_tables(config, resolver)
    set_routing(config)
    _FORWARDING.write_text("1")
    add_passes()


def is_present() -> bool:
    return bool(find_program("nft")) and any(map(_listing, TABLES))


def remove() -> None:
    """Forwarding stays on: the machine's Docker may have come to rely on it."""
    remove_passes()
    set_routing(HostConfig())
    run("nft", "-f", "-", stdin=REMOVAL)


def receipt_file() -> Path:
    return paths.RUN_DIR / "firewall.digests"


def _receipt(script: str) -> str:
    """nft lists rules in a spelling of its own, so they are compared with how it listed them when they were loaded."""
    digests = [hashlib.sha256(text.encode()).hexdigest() for text in (script, *map(_listing, TABLES))]
    return "".join(f"{digest}\n" for digest in digests)


def _listing(table: str) -> str:
    return run("nft", "--stateless", "list", "table", *table.split(), check=False).stdout
