"""Who a repo's members are by number, even while the directory that holds their accounts is down."""

from __future__ import annotations

import contextlib
import json
import pwd
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .._common import paths
from .._common.documents import read_document
from .._common.errors import GpugateError
from .._common.files import read_text, to_json
from .._declaration.repos import Repo
from .groups import find_group

_FORMAT = 1


@dataclass(frozen=True)
class Members:
    # A member from before numbers were kept by name has none here, and its number is among `unnamed`.
    numbers: Mapping[str, int]
    unnamed: frozenset[int]
    # Accounts that the host knew and does not find now. An outage and a deletion look alike.
    absent: tuple[str, ...]
    # Accounts that it has never known as members.
    unknown: tuple[str, ...]

    @property
    def uids(self) -> set[int]:
        return {*self.numbers.values(), *self.unnamed}

    def to_text(self) -> str:
        return to_json({"format": _FORMAT, "uids": self.numbers, "absent": self.absent})


def members_file(repo: str) -> Path:
    return paths.repo_config_dir(repo) / "members.json"


def find_members(repo: Repo) -> Members:
    found = {user: uid for user in repo.users if (uid := _uid_of(user)) is not None}
    missing = [user for user in repo.users if user not in found]
    if not missing:
        return Members(found, frozenset(), (), ())
    recorded, listed = _recorded(), getattr(find_group(repo.name), "gr_mem", ())
    absent = tuple(user for user in missing if user in recorded or user in listed)
    # A number that has passed to another account is that account's now.
    kept = {user: uid for user in absent if (uid := recorded.get(user)) is not None and _is_unclaimed(uid)}
    has_unnumbered = any(recorded.get(user) is None for user in absent)
    unnamed = set(filter(_is_unclaimed, _admitted(repo.name))) - set(recorded.values()) if has_unnumbered else set()
    return Members({**found, **kept}, frozenset(unnamed), absent, tuple(u for u in missing if u not in absent))


def _uid_of(user: str) -> int | None:
    try:
        return pwd.getpwnam(user).pw_uid
    except KeyError:
        return None


def _is_unclaimed(uid: int) -> bool:
    try:
        pwd.getpwuid(uid)
    except KeyError:
        return True
    return False


def _recorded() -> dict[str, int | None]:
    """Return the members of all repos, so that one can join another repo during an outage."""
    recorded: dict[str, int | None] = {}
    for file in sorted(paths.repo_config_dir("").glob("*/members.json")):
        with contextlib.suppress(GpugateError, KeyError, TypeError, ValueError):
            document = read_document(file, _FORMAT, "") or {}
            recorded = {**dict.fromkeys(document["absent"]), **recorded, **document["uids"]}
    return recorded


def _admitted(repo: str) -> list[int]:
    with contextlib.suppress(KeyError, TypeError, ValueError):
        return list(json.loads(read_text(paths.repo_config_dir(repo) / "gate.json") or "")["uids"])
    return []
