"""The host's accounts and groups: a repo's own Unix group, and who is in the groups that it takes its members from."""

from __future__ import annotations

import contextlib
import ctypes
import grp
import os
import pwd
import re
import threading
from collections.abc import Collection
from pathlib import Path

from .._access.members import Roster
from .._base.changes import Changes
from .._base.commands import run
from .._system import unit_names

_LOGINS = Path("/run/user")
# It goes into /etc/group.
_FIT_NAME = re.compile(r"[^-:,\x00-\x1f][^:,\x00-\x1f]*")
_USUAL_GROUPS = 64
# pwd.getpwall and os.getgrouplist stop every thread of the warden for as long as a directory takes. ctypes does not.
_LIBC = ctypes.CDLL(None)
# The C library has one place in the list of accounts, for all threads.
_LISTING = threading.Lock()


class _PasswdStart(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("word", ctypes.c_char_p), ("uid", ctypes.c_uint), ("gid", ctypes.c_uint))


_LIBC.getpwent.restype = ctypes.POINTER(_PasswdStart)


def with_primary_group(gid: int) -> list[str]:
    names = []
    with _LISTING:
        _LIBC.setpwent()
        while entry := _LIBC.getpwent():
            if entry.contents.gid == gid:
                names.append(os.fsdecode(entry.contents.name))
        _LIBC.endpwent()
    return names


def groups_of(user: str, primary_gid: int) -> list[int]:
    count = ctypes.c_int(_USUAL_GROUPS)
    while True:
        # Where they do not fit, this sets `count` to how many there are.
        gids = (ctypes.c_uint * count.value)()
        if _LIBC.getgrouplist(os.fsencode(user), ctypes.c_uint(primary_gid), gids, ctypes.byref(count)) >= 0:
            return list(gids[: count.value])
        count.value = max(count.value, 2 * len(gids))


def find_account(user: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(user)
    except KeyError:
        return None


def is_unclaimed(uid: int) -> bool:
    try:
        pwd.getpwuid(uid)
    except KeyError:
        return True
    return False


def read_roster(name: str, before: Roster | None) -> Roster | None:
    """Return None where the host does not find the group. An outage and a deletion look alike."""
    try:
        group = grp.getgrnam(name)
    except KeyError:
        return None
    known = set(before.implied if before else ())
    # A directory may refuse to list its accounts, so those that are logged in are asked about one by one.
    candidates = {*known, *_logged_in(), *with_primary_group(group.gr_gid)}

    def belongs(user: str) -> bool:
        try:
            return group.gr_gid in groups_of(user, pwd.getpwnam(user).pw_gid)
        except KeyError:
            return user in known

    implied = filter(belongs, candidates - set(group.gr_mem))
    return Roster(*(tuple(sorted(filter(_FIT_NAME.fullmatch, users))) for users in (set(group.gr_mem), implied)))


def _logged_in() -> list[str]:
    names = []
    for folder in _LOGINS.glob("[0-9]*"):
        with contextlib.suppress(KeyError, ValueError):
            names.append(pwd.getpwuid(int(folder.name)).pw_name)
    return names


def find_group(repo: str) -> grp.struct_group | None:
    try:
        return grp.getgrnam(unit_names.group(repo))
    except KeyError:
        return None


def ensure_group(repo: str, members: Collection[str], absent: Collection[str], folder: Path, changes: Changes) -> None:
    """Members change one by one, since `gpasswd` refuses a whole list for one name that is `absent` at the moment."""
    name, group = unit_names.group(repo), find_group(repo)
    if group is None:
        changes.do(f"create the group {name}", run, "groupadd", "--system", *_former_number(folder), name)
    listed = set(group.gr_mem if group else ())
    for user in sorted(listed - set(members)):
        changes.do(f"take {user} out of {name}", run, "gpasswd", "--delete", user, name)
    for user in sorted(set(members) - listed - set(absent)):
        changes.do(f"add {user} to {name}", run, "gpasswd", "--add", user, name)


def empty_group(repo: str, folder: Path, changes: Changes) -> None:
    """The group stays while its files do, so that no other group inherits its number."""
    if find_group(repo):
        ensure_group(repo, (), (), folder, changes)


def remove_group(repo: str, changes: Changes) -> None:
    if group := find_group(repo):
        changes.do(f"remove the group {group.gr_name}", run, "groupdel", group.gr_name)


def _former_number(folder: Path) -> list[str]:
    """A group that was deleted, or data that was restored on a new machine, gets its number back if that is free."""
    gid = folder.stat().st_gid if folder.exists() else 0
    try:
        grp.getgrgid(gid)
    except KeyError:
        return ["--gid", str(gid)]
    return []
