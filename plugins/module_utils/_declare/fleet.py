"""The inventory's other hosts as each host knows them: how members reach each, and whose repos it has."""

from __future__ import annotations

import contextlib
import ipaddress
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from .._base import paths
from .._base.changes import Changes
from .._base.codec import Codec, decode
from .._base.errors import GpugateError, GrammarError
from . import values

_ADDRESS = re.compile(r"(?:([A-Za-z0-9_][A-Za-z0-9_.-]{0,252})|\[([0-9A-Fa-f:.]+)\])(?::([0-9]{1,5}))?")


def split_address(text: str) -> tuple[str, int | None]:
    """Return the host and the port. What passes is safe in a URL, and as an argument of ssh."""
    if "@" in text:
        raise GrammarError("names an account, and each member logs in with their own. Leave out the part up to the @.")
    is_bare_ipv6 = text.count(":") > 1 and "[" not in text
    if found := _ADDRESS.fullmatch(f"[{text}]" if is_bare_ipv6 else text):
        with contextlib.suppress(ValueError):
            host, port = found[1] or str(ipaddress.IPv6Address(found[2])), int(found[3]) if found[3] else None
            if port is None or 0 < port < 2**16:
                return host, port
    raise GrammarError("is not a host's name or address. Write it like gpu01.lab.example, 10.0.0.5 or gpu01:2222.")


def joined_address(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def ssh_address(value: object, where: str) -> str:
    return joined_address(*values.parsed(split_address, values.text(value, where).removeprefix("ssh://"), where))


@dataclass(frozen=True)
class Team:
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class Peer:
    name: str
    # None where the inventory has none that members could use.
    address: str | None
    # By repo. None where the inventory could not be read for this host.
    teams: Mapping[str, Team] | None

    def may_have(self, account: str, groups: Collection[str], repos_here: Collection[str]) -> bool:
        """Only that host knows who is in its groups, so a member of a repo here may be one there too."""
        return self.teams is None or any(
            account in team.users or any(group in groups or repo in repos_here for group in team.groups)
            for repo, team in self.teams.items()
        )


@dataclass(frozen=True)
class Fleet:
    # This host's name in the inventory.
    here: str
    others: tuple[Peer, ...] = ()


# It exists only while the inventory has another host.
FLEET_FILE = Codec(Fleet, 1, "Ask the operator to run site.yml.")


def record_fleet(fleet: Fleet, changes: Changes) -> None:
    if fleet.others:
        changes.write(paths.FLEET, FLEET_FILE.text(fleet))
    else:
        changes.remove(paths.FLEET)


def given_fleet(argument: object) -> Fleet | None:
    """Read what the lookup `fleet` gave a module."""
    try:
        return None if argument is None else decode(Fleet, argument)
    except ValueError as error:
        raise GpugateError(f"fleet: {error}. Pass what the lookup gpugate.host.fleet returns.") from None
