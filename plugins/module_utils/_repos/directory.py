"""Who is in a Unix group, be it local or a directory's."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import re
from pathlib import Path
from typing import NamedTuple

_LOGINS = Path("/run/user")
# It goes into /etc/group.
_FIT_NAME = re.compile(r"[^-:,\x00-\x1f][^:,\x00-\x1f]*")


class Roster(NamedTuple):
    # Those that the group names.
    listed: tuple[str, ...] = ()
    # Those of which only the account says so: it is their primary group, or the directory lists no members.
    implied: tuple[str, ...] = ()


def read_roster(name: str, before: Roster | None) -> Roster | None:
    """Return None where the host does not find the group. An outage and a deletion look alike."""
    try:
        group = grp.getgrnam(name)
    except KeyError:
        return None
    known = set(before.implied if before else ())
    # A directory may refuse to list its accounts, so those that are logged in are asked about one by one.
    candidates = {*known, *_logged_in(), *(each.pw_name for each in pwd.getpwall() if each.pw_gid == group.gr_gid)}

    def belongs(user: str) -> bool:
        try:
            return group.gr_gid in os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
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
