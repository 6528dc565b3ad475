"""Who a repo's members are by number, even while the directory that holds their accounts is down."""

from __future__ import annotations

import contextlib
import json
import pwd
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._common import paths
from .._common.documents import read_document
from .._common.errors import GpugateError
from .._common.files import read_text, to_json
from .._declaration.repos import Repo
from .directory import Roster, read_roster
from .groups import find_group

_FORMAT = 1


@dataclass(frozen=True)
class Members:
    # A member from before numbers were kept by name has none here, and its number is among `unnamed`.
    numbers: Mapping[str, int]
    unnamed: frozenset[int]
    # Accounts that the host knew and does not find now. An outage and a deletion look alike.
    absent: tuple[str, ...]
    # Those of `users` that it has never known as members.
    unknown: tuple[str, ...]
    homes: Mapping[str, str]
    # Of each group that the host finds or once found.
    rosters: Mapping[str, Roster]
    absent_groups: tuple[str, ...]

    @property
    def uids(self) -> set[int]:
        return {*self.numbers.values(), *self.unnamed}

    @property
    def names(self) -> set[str]:
        return {*self.numbers, *self.absent}

    def to_text(self) -> str:
        groups = {name: roster._asdict() for name, roster in self.rosters.items()}
        return to_json(
            {"format": _FORMAT, "uids": self.numbers, "absent": self.absent, "homes": self.homes, "groups": groups}
        )


def members_file(repo: str) -> Path:
    return paths.repo_config_dir(repo) / "members.json"


def member_uids(repo: str) -> set[int]:
    """Return the uids that the repo's gate admits now, those from its groups among them. This asks no directory."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        return set(json.loads(read_text(paths.repo_config_dir(repo) / "gate.json") or "")["uids"])
    return set()


def recorded_names(repo: str) -> set[str]:
    for _repo, record in _records(repo):
        return {*record["uids"], *record["absent"]}
    return set(getattr(find_group(repo), "gr_mem", ()))


def recorded_homes() -> dict[str, dict[int, str]]:
    """Return the homes of each repo's members, by uid."""
    return {repo: homes_by_uid(record["uids"], record["homes"]) for repo, record in _records()}


def homes_by_uid(numbers: Mapping[str, int], homes: Mapping[str, str]) -> dict[int, str]:
    return {uid: homes[user] for user, uid in numbers.items() if uid != 0 and homes.get(user, "").startswith("/")}


def find_members(repo: Repo) -> Members:
    # The records of all repos count, so that one can join another repo during an outage.
    needs_records = repo.groups or not all(map(_account, repo.users))
    records = [record for _repo, record in sorted(_records() if needs_records else (), key=lambda r: r[0] == repo.name)]
    before = {name: roster for record in records for name, roster in record["groups"].items()}
    now = {group: read_roster(group, before.get(group)) for group in repo.groups}
    rosters = {group: roster for group in repo.groups if (roster := now[group] or before.get(group))}
    users = sorted({*repo.users, *(user for each in rosters.values() for user in (*each.listed, *each.implied))})

    found = {user: account for user in users if (account := _account(user))}
    missing = [user for user in users if user not in found]
    recorded: dict[str, int | None] = {user: None for record in records for user in record["absent"]}
    recorded |= {user: uid for record in records for user, uid in record["uids"].items()}
    listed = getattr(find_group(repo.name), "gr_mem", ()) if missing else ()
    absent = tuple(user for user in missing if user in recorded or user in listed)
    # A number that has passed to another account is that account's now.
    kept = {user: uid for user in absent if (uid := recorded.get(user)) is not None and _is_unclaimed(uid)}
    has_unnumbered = any(recorded.get(user) is None for user in absent)
    unnamed = set(filter(_is_unclaimed, member_uids(repo.name))) - set(recorded.values()) if has_unnumbered else set()
    homes = {user: home for record in records for user, home in record["homes"].items() if user in kept}
    return Members(
        numbers={**{user: account.pw_uid for user, account in found.items()}, **kept},
        unnamed=frozenset(unnamed),
        absent=absent,
        unknown=tuple(user for user in missing if user not in absent and user in repo.users),
        homes={**homes, **{user: account.pw_dir.rstrip("/") or "/" for user, account in found.items()}},
        rosters=rosters,
        absent_groups=tuple(group for group in rosters if now[group] is None),
    )


def _account(user: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(user)
    except KeyError:
        return None


def _is_unclaimed(uid: int) -> bool:
    try:
        pwd.getpwuid(uid)
    except KeyError:
        return True
    return False


def _records(repos: str = "*") -> Iterator[tuple[str, dict[str, Any]]]:
    for file in sorted(paths.repo_config_dir("").glob(f"{repos}/members.json")):
        with contextlib.suppress(AttributeError, GpugateError, KeyError, TypeError, ValueError):
            document = read_document(file, _FORMAT, "") or {}
            groups = document.get("groups", {}).items()
            yield (
                file.parent.name,
                {
                    "uids": dict(document["uids"]),
                    "absent": list(document["absent"]),
                    "homes": dict(document.get("homes", {})),
                    "groups": {name: Roster(tuple(each["listed"]), tuple(each["implied"])) for name, each in groups},
                },
            )
