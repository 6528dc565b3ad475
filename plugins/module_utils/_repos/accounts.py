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
from typing import NamedTuple

from .._access.members import Roster
from .._base.changes import Changes
from .._base.commands import run
from .._base.files import read_text
from .._system import unit_names

LOGINS = Path("/run/user")
_LOGIN_DEFS = Path("/etc/login.defs")
_USUAL_UID_MIN, _NOBODY = 1000, 65534
_NO_SHELLS = ("nologin", "false")
# A file's access list holds 8,191 entries. A larger directory is treated like one that lists nobody.
_MOST_LISTED = 4000
# It goes into /etc/group.
_FIT_NAME = re.compile(r"[^-:,\x00-\x1f][^:,\x00-\x1f]*")
_USUAL_GROUPS = 64
# pwd.getpwall and os.getgrouplist stop every thread of the warden for as long as a directory takes. ctypes does not.
_LIBC = ctypes.CDLL(None)
# The C library has one place in the list of accounts, for all threads.
_LISTING = threading.Lock()


class _Passwd(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("name", "word")),
        *((name, ctypes.c_uint) for name in ("uid", "gid")),
        *((name, ctypes.c_char_p) for name in ("comment", "home", "shell")),
    )


_LIBC.getpwent.restype = ctypes.POINTER(_Passwd)


class Listed(NamedTuple):
    name: str
    uid: int
    gid: int
    shell: str


def list_accounts() -> list[Listed]:
    accounts = []
    with _LISTING:
        _LIBC.setpwent()
        while pointer := _LIBC.getpwent():
            entry = pointer.contents
            accounts.append(Listed(os.fsdecode(entry.name), entry.uid, entry.gid, os.fsdecode(entry.shell or b"")))
        _LIBC.endpwent()
    return accounts


def with_primary_group(gid: int) -> list[str]:
    return [account.name for account in list_accounts() if account.gid == gid]


def login_uids(known: Collection[int]) -> set[int]:
    """Return people's accounts: those that the host lists, that are logged in, or that are `known` from before.

    One of the last two that the host does not find counts, since an outage and a deletion look alike.
    """
    setting = re.search(r"^\s*UID_MIN\s+([0-9]+)", read_text(_LOGIN_DEFS) or "", re.M)
    lowest = int(setting[1]) if setting else _USUAL_UID_MIN

    def is_a_persons(uid: int, shell: str) -> bool:
        return uid >= lowest and uid != _NOBODY and os.path.basename(shell) not in _NO_SHELLS

    shells = {account.uid: account.shell for account in reversed(list_accounts())}
    seen = {*known, *(int(folder.name) for folder in LOGINS.glob("*") if folder.name.isdecimal())}
    for uid in seen - set(shells):
        shells[uid] = ""
        with contextlib.suppress(KeyError):
            shells[uid] = pwd.getpwuid(uid).pw_shell
    people = {uid for uid, shell in shells.items() if is_a_persons(uid, shell)}
    return people if len(people) <= _MOST_LISTED else people & seen


def name_of(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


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
    for folder in LOGINS.glob("[0-9]*"):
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
