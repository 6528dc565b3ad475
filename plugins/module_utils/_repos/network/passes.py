"""Having the host's other firewalls leave the repos' links to ours.

Docker and ufw filter with iptables, where our passes go ahead of their chains. firewalld has a table of its own, and
takes the links into its zone `trusted`. Nothing is stored in their settings: the warden puts it back after a reload.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from ..._base.commands import find_program, run

_IPTABLES_LINKS = "gpugate+"
_PASSES = (
    f"FORWARD -i {_IPTABLES_LINKS} -j ACCEPT",
    f"FORWARD -o {_IPTABLES_LINKS} -j ACCEPT",
    f"INPUT -i {_IPTABLES_LINKS} -j ACCEPT",
)
_FIREWALLD = ("org.fedoraproject.FirewallD1", "/org/fedoraproject/FirewallD1", "org.fedoraproject.FirewallD1.zone")
_ZONE = "trusted"


def misplaced_passes(rules: Sequence[str]) -> list[str]:
    """Read the lines of `iptables -S`. Docker moves its own chain to the top whenever it starts."""

    def is_in_place(rule: str) -> bool:
        chain = rule.split()[0]
        rivals = (f"-A {chain} -j DOCKER-USER", f"-A {chain} -j ufw-")
        return next((line for line in rules if line == f"-A {rule}" or line.startswith(rivals)), "") == f"-A {rule}"

    return [rule for rule in _PASSES if not is_in_place(rule)]


def let_us_decide() -> bool:
    return not misplaced_passes(_iptables_rules()) and _firewalld_zone() != ""


def add_passes() -> None:
    rules = _iptables_rules()
    # One transaction, so that a pass that moves is never absent.
    _restore([step for rule in misplaced_passes(rules) for step in (*_deletions(rule, rules), f"-I {rule}")])
    if _firewalld_zone() == "":
        _call_firewalld("addInterface", "ss", _ZONE, _IPTABLES_LINKS)


def remove_passes() -> None:
    rules = _iptables_rules()
    _restore([step for rule in _PASSES for step in _deletions(rule, rules)])
    if _firewalld_zone() == _ZONE:
        _call_firewalld("removeInterface", "ss", _ZONE, _IPTABLES_LINKS)


def _deletions(rule: str, rules: Sequence[str]) -> list[str]:
    return [f"-D {rule}"] * rules.count(f"-A {rule}")


def _iptables_rules() -> list[str]:
    return [line for chain in ("FORWARD", "INPUT") for line in run("iptables", "-w", "-S", chain).stdout.splitlines()]


def _restore(steps: Sequence[str]) -> None:
    if steps:
        run("iptables-restore", "--wait", "--noflush", stdin="\n".join(["*filter", *steps, "COMMIT", ""]))


def _firewalld_zone() -> str | None:
    """Return the links' zone, which may be one that the operator chose, or None where firewalld is not running."""
    answer = (
        _call_firewalld("getZoneOfInterface", "s", _IPTABLES_LINKS, check=False) if find_program("firewalld") else ""
    )
    return str(json.loads(answer)["data"][0]) if answer else None


def _call_firewalld(*call: str, check: bool = True) -> str:
    # firewall-cmd takes half a second to start, which is too much for the warden's every look.
    return run("busctl", "--json=short", "--auto-start=no", "call", *_FIREWALLD, *call, check=check).stdout
