"""Each repo's Unix group, which owns its socket and its workspace."""

from __future__ import annotations

import grp

from .._common.changes import Changes
from .._common.commands import run
from .._declaration.repos import Repo
from .._system import unit_names


def find_group(repo: str) -> grp.struct_group | None:
    try:
        return grp.getgrnam(unit_names.group(repo))
    except KeyError:
        return None


def ensure_group(repo: Repo, changes: Changes) -> None:
    name, group = unit_names.group(repo.name), find_group(repo.name)
    if group is None:
        changes.do(f"create the group {name}", run, "groupadd", "--system", name)
    if set(group.gr_mem if group else ()) != set(repo.users):
        members = ",".join(repo.users)
        changes.do(f"set the members of {name} to: {members or 'nobody'}", run, "gpasswd", "--members", members, name)


def empty_group(repo: str, changes: Changes) -> None:
    """The group stays while its files do, so that no other group inherits its number."""
    if find_group(repo):
        ensure_group(Repo(repo), changes)


def remove_group(repo: str, changes: Changes) -> None:
    if group := find_group(repo):
        changes.do(f"remove the group {group.gr_name}", run, "groupdel", group.gr_name)
