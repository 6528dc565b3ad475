"""Each repo's Unix group, which owns its socket and its workspace."""

from __future__ import annotations

import grp
from collections.abc import Collection
from pathlib import Path

from .._common.changes import Changes
from .._common.commands import run
from .._system import unit_names


def find_group(repo: str) -> grp.struct_group | None:
    try:
        return grp.getgrnam(unit_names.group(repo))
    except KeyError:
        return None


def ensure_group(repo: str, members: Collection[str], absent: Collection[str], home: Path, changes: Changes) -> None:
    """Members change one by one, since `gpasswd` refuses a whole list for one name that is `absent` at the moment."""
    name, group = unit_names.group(repo), find_group(repo)
    if group is None:
        changes.do(f"create the group {name}", run, "groupadd", "--system", *_former_number(home), name)
    listed = set(group.gr_mem if group else ())
    for user in sorted(listed - set(members)):
        changes.do(f"take {user} out of {name}", run, "gpasswd", "--delete", user, name)
    for user in sorted(set(members) - listed - set(absent)):
        changes.do(f"add {user} to {name}", run, "gpasswd", "--add", user, name)


def empty_group(repo: str, home: Path, changes: Changes) -> None:
    """The group stays while its files do, so that no other group inherits its number."""
    if find_group(repo):
        ensure_group(repo, (), (), home, changes)


def remove_group(repo: str, changes: Changes) -> None:
    if group := find_group(repo):
        changes.do(f"remove the group {group.gr_name}", run, "groupdel", group.gr_name)


def _former_number(home: Path) -> list[str]:
    """A group that was deleted, or data that was restored on a new machine, gets its number back if that is free."""
    gid = home.stat().st_gid if home.exists() else 0
    try:
        grp.getgrgid(gid)
    except KeyError:
        return ["--gid", str(gid)]
    return []
