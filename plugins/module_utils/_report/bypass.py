"""The accounts that can reach a card with no grant."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from .._repos.accounts import name_of
from .._repos.host_shells import admitted_uids, denied_uids
from .cards import Record

EVERYONE = "*"
# Each is root, or one command away from it, as distributions ship them.
_ROOT_GROUPS = ("docker", "sudo", "wheel", "admin", "lxd", "incus-admin", "libvirt", "disk")


def find_bypassers(cards: Sequence[Record]) -> list[Record]:
    nodes = {}
    for node in (node for card in cards for node in card["device_nodes"]):
        with contextlib.suppress(OSError):
            nodes[node] = os.stat(node)
    # Groups are looked up one by one, since a directory service may not list them.
    groups = {}
    for name in _ROOT_GROUPS:
        with contextlib.suppress(KeyError):
            groups[name] = grp.getgrnam(name)
    for status in nodes.values():
        with contextlib.suppress(KeyError):
            group = grp.getgrgid(status.st_gid)
            groups[group.gr_name] = group
    admitted = None if (uids := admitted_uids()) is None else list(map(name_of, uids))
    return bypassers(pwd.getpwall(), list(groups.values()), nodes, denied_uids(), admitted)


def bypassers(
    accounts: Sequence[pwd.struct_passwd],
    groups: Sequence[grp.struct_group],
    nodes: Mapping[str, os.stat_result],
    denied: Collection[int] = (),
    admitted: Collection[str] | None = None,
) -> list[Record]:
    """Return each account but root, with the ways that it has.

    `denied` are the uids that can open no node. Where shells are denied, `admitted` are the people who still can.
    """
    ways = defaultdict(list)
    for account, way in _ways(accounts, groups, nodes, denied, admitted):
        if account != "root":
            ways[account].append(way)
    return [{"account": account, "through": ways[account]} for account in sorted(ways)]


def _ways(
    accounts: Sequence[pwd.struct_passwd],
    groups: Sequence[grp.struct_group],
    nodes: Mapping[str, os.stat_result],
    denied: Collection[int],
    admitted: Collection[str] | None,
) -> Iterator[tuple[str, str]]:
    yield from ((account.pw_name, "uid 0") for account in accounts if account.pw_uid == 0)
    if open_to_all := [node for node, status in nodes.items() if status.st_mode & stat.S_IWOTH]:
        shells = [EVERYONE] if admitted is None else admitted
        yield from _each(shells, f"a shell on the host, which may open {_first_of(open_to_all)}")
    for group in groups:
        members = {*group.gr_mem, *(account.pw_name for account in accounts if account.pw_gid == group.gr_gid)}
        owned = [node for node, status in nodes.items() if node not in open_to_all and _admits(status, group)]
        if group.gr_name in _ROOT_GROUPS:
            yield from _each(members, f"the group {group.gr_name}")
        elif owned:
            members -= {account.pw_name for account in accounts if account.pw_uid in denied}
            yield from _each(members, f"the group {group.gr_name}, which may open {_first_of(owned)}")


def _admits(node: os.stat_result, group: grp.struct_group) -> bool:
    return node.st_gid == group.gr_gid and bool(node.st_mode & stat.S_IWGRP)


def _each(members: Iterable[str], way: str) -> Iterator[tuple[str, str]]:
    return ((member, way) for member in members)


def _first_of(nodes: Sequence[str]) -> str:
    return nodes[0] if len(nodes) == 1 else f"{nodes[0]} and {len(nodes) - 1} more"
