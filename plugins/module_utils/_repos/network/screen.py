"""Having the host's firewall judge connections to the repos' ports, as it would for a service on the host.

Such a connection is forwarded, so it never meets the input rules, where ufw and firewalld close ports. No rule of ours
can jump to theirs, and once translated, a packet has lost the address that they may name. So we keep copies of them
ahead of the translation: one of iptables' INPUT chain, which is ufw's, and one of firewalld's own table.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..._base import paths
from ..._base.changes import Changes
from ..._base.commands import find_program, run
from ..._base.files import read_text, write_atomically
from ..._base.ports import Ranges, covers, merged, spelt
from ..._declare.stored import HostConfig
from .ports import PROTOCOLS, Leases

_TABLE = "inet gpugate_screen"
_FIREWALLD, _FIREWALLD_RELOADING, _FIREWALLD_INPUT = "inet firewalld", "inet firewalld_policy_drop", "filter_INPUT"
_BLOCK = re.compile(r"^\t(\S[^\n]*) \{\n(.*?)^\t\}$", re.MULTILINE | re.DOTALL)
_CHAIN_PREFIX = "gpugate-"
_ENTRY = f"PREROUTING ! -i gpugate+ -m conntrack --ctstate NEW -m addrtype --dst-type LOCAL -j {_CHAIN_PREFIX}ports"
_OUR_LINE = re.compile(rf"-[NA] {_CHAIN_PREFIX}|-A PREROUTING .* -j {_CHAIN_PREFIX}ports$")
# A comment may hold `-j`, between quotes.
_RULE = re.compile(r'-A (\S+)((?:"(?:\\.|[^"\\])*"|[^"])*?) (-[jg]) (\S+)(.*)')

PortsByProtocol = dict[str, Ranges]


class _Rule(NamedTuple):
    chain: str
    matches: str
    verb: str
    target: str
    options: str


def forwarded_ports(config: HostConfig, leases: Leases) -> PortsByProtocol:
    """A shared port that is not lent may be the machine's own Docker's, which is not ours to close."""
    own, shared = [ports for repo in config.repos.values() for ports in repo.ports], config.ports_to_share()
    lent = [port for port in leases if covers(shared, port.number)]
    found = {
        protocol: merged([*own, *((port.number, port.number) for port in lent if port.protocol == protocol)])
        for protocol in PROTOCOLS
    }
    return {protocol: ranges for protocol, ranges in found.items() if ranges}


def copy_of_iptables(listing: Sequence[str], ports: PortsByProtocol) -> str:
    """Read the lines of `iptables -S`. The table `mangle` cannot reject, so the copy drops."""
    rules = [_Rule(*found.groups()) for found in map(_RULE.fullmatch, listing) if found]
    chains = {line.split()[1] for line in listing if line.startswith("-N ")}
    used = _reachable("INPUT", lambda chain: (r.target for r in rules if r.chain == chain and r.target in chains))
    policy = "DROP" if "-P INPUT DROP" in listing else "ACCEPT"
    if policy == "ACCEPT" and not any(rule.chain in used and rule.target in ("DROP", "REJECT") for rule in rules):
        return ""
    # A chain's name has at most 28 characters.
    names = {chain: f"{_CHAIN_PREFIX}{number}" for number, chain in enumerate(used)}
    judge = f"{_CHAIN_PREFIX}input"

    def copy(line: str) -> str:
        if not (found := _RULE.fullmatch(line)):
            # A rule with no target may still count connections, as for ufw's `limit`.
            _append, chain, *matches = line.split(" ", 2)
            return " ".join(("-A", names[chain], *matches))
        rule = _Rule(*found.groups())
        target = "DROP" if rule.target == "REJECT" else names.get(rule.target, rule.target) + rule.options
        return f"-A {names[rule.chain]}{rule.matches} {rule.verb} {target}"

    return _lines(
        *(f":{name} - [0:0]" for name in (judge, *names.values())),
        *(copy(line) for line in listing if line.startswith("-A ") and line.split()[1] in names),
        f"-A {judge} -j {names['INPUT']}",
        f"-A {judge} -j {policy}",
    ) + _iptables_entry(ports, judge)


def _iptables_entry(ports: PortsByProtocol, target: str) -> str:
    chain = f"{_CHAIN_PREFIX}ports"
    rules = (f"-A {chain} -p {each} --dport {low}:{high} -j {target}" for each in ports for low, high in ports[each])
    return _lines(f":{chain} - [0:0]", *rules, f"-A {_ENTRY}")


def _lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)


def copy_of_firewalld(listing: str, ports: PortsByProtocol) -> str:
    """Read what `nft list table` prints. Its sets and helpers come along, since its rules may name them."""
    blocks = dict(_BLOCK.findall(listing))
    if f"chain {_FIREWALLD_INPUT}" not in blocks:
        return ""

    def targets(chain: str) -> list[str]:
        return re.findall(r"\b(?:jump|goto) ([^\s,]+)", re.sub(r'"[^"]*"', "", blocks.get(f"chain {chain}", "")))

    used = {f"chain {chain}" for chain in _reachable(_FIREWALLD_INPUT, targets)}
    kept = {head: body for head, body in blocks.items() if head in used or not head.startswith("chain ")}
    text = "".join(f"{head} {{\n{body}}}\n" for head, body in kept.items())
    return re.sub(r"\t+type filter hook .*\n", "", text) + _nftables_entry(ports, f"jump {_FIREWALLD_INPUT}")


def _nftables_entry(ports: PortsByProtocol, verdict: str) -> str:
    arrival = 'meta nfproto ipv4 iifname != "gpugate*" ct state new'
    rules = "".join(
        f"{arrival} {each} dport {{ {spelt(ports[each])} }} fib daddr type local {verdict}\n" for each in ports
    )
    return f"chain arrival {{\ntype filter hook prerouting priority -150; policy accept;\n{rules}}}\n"


def _reachable(first: str, targets: Callable[[str], Iterable[str]]) -> list[str]:
    chains = [first]
    for chain in chains:
        chains += [target for target in dict.fromkeys(targets(chain)) if target not in chains]
    return chains


def align_screen(config: HostConfig, leases: Leases, changes: Changes) -> None:
    """Call this before a port is forwarded. A config with no repos removes the copies."""
    ports = forwarded_ports(config, leases)
    for copy in (_NftablesCopy(), _IptablesCopy()):
        if not find_program(copy.program):
            continue
        with changes.warning_of(
            f"The repos' ports are closed from outside, since the host's input rules in {copy.program} cannot be "
            "applied to them. Move the rule at fault to an nftables table of your own."
        ):
            _align(copy, copy.wanted(ports) if ports else "", changes)
            continue
        _align(copy, copy.closed(ports) if ports else "", changes)


def _align(copy: _NftablesCopy | _IptablesCopy, text: str, changes: Changes) -> None:
    """The programs list rules in their own spelling, so they are compared with how they were listed when loaded."""

    def receipt(found: str) -> str:
        return hashlib.sha256((text + found).encode()).hexdigest()

    def load() -> None:
        copy.load(text, found)
        if text:
            write_atomically(file, receipt(copy.found()))

    file, found = paths.RUN_DIR / f"screen-{copy.program}.digest", copy.found()
    if read_text(file) != receipt(found) if text else found:
        changes.do(f"{'renew' if text else 'remove'} the copy of the host's input rules in {copy.program}", load)


class _NftablesCopy:
    program = "nft"

    def wanted(self, ports: PortsByProtocol) -> str:
        tables = run("nft", "list", "tables").stdout.splitlines()
        if f"table {_FIREWALLD_RELOADING}" in tables:
            return self.closed(ports)
        return copy_of_firewalld(_listing(_FIREWALLD), ports) if f"table {_FIREWALLD}" in tables else ""

    def closed(self, ports: PortsByProtocol) -> str:
        return _nftables_entry(ports, "drop")

    def found(self) -> str:
        return _listing(_TABLE)

    def load(self, text: str, _found: str) -> None:
        table = f"table {_TABLE} {{\n{text}}}\n" if text else ""
        run("nft", "-f", "-", stdin=f"add table {_TABLE}\ndelete table {_TABLE}\n{table}")


class _IptablesCopy:
    program = "iptables"

    def wanted(self, ports: PortsByProtocol) -> str:
        return copy_of_iptables(run("iptables", "-w", "-S").stdout.splitlines(), ports)

    def closed(self, ports: PortsByProtocol) -> str:
        return _iptables_entry(ports, "DROP")

    def found(self) -> str:
        lines = run("iptables", "-w", "-t", "mangle", "-S", check=False).stdout.splitlines()
        return _lines(*filter(_OUR_LINE.match, lines))

    def load(self, text: str, found: str) -> None:
        """It is one transaction, in which declaring a chain empties it."""
        old, new = set(re.findall(r"(?m)^-N (\S+)", found)), set(re.findall(r"(?m)^:(\S+)", text))
        steps = (
            *(f":{chain} - [0:0]" for chain in sorted(old | new)),
            *(f"-D {rule}" for rule in re.findall(r"(?m)^-A (PREROUTING .*)", found)),
            *(line for line in text.splitlines() if line.startswith("-A ")),
            *(f"-X {chain}" for chain in sorted(old - new)),
        )
        run("iptables-restore", "--wait", "--noflush", stdin=_lines("*mangle", *steps, "COMMIT"))


def _listing(table: str) -> str:
    return run("nft", "--stateless", "list", "table", *table.split(), check=False).stdout
