"""Who belongs to a repo, by number, as the host last found them. Reading this asks no directory service."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .._base import paths
from .._base.codec import Codec
from .._base.errors import GpugateError

MEMBERS_FILE = "members.json"


@dataclass(frozen=True)
class Roster:
    """The accounts in one of the groups that a repo takes its members from."""

    # Those that the group names.
    listed: tuple[str, ...]
    # Those of which only the account says so: it is their primary group, or the directory lists no members.
    implied: tuple[str, ...]

    @property
    def users(self) -> tuple[str, ...]:
        return self.listed + self.implied


@dataclass(frozen=True)
class Members:
    # By name.
    uids: Mapping[str, int]
    # Accounts that the host knew and does not find now. An outage and a deletion look alike.
    absent: tuple[str, ...]
    homes: Mapping[str, str]
    # Each group that the host finds or once found.
    groups: Mapping[str, Roster]

    @property
    def names(self) -> set[str]:
        return {*self.uids, *self.absent}

    @property
    def homes_by_uid(self) -> dict[int, str]:
        homes = {uid: self.homes.get(user, "") for user, uid in self.uids.items()}
        return {uid: home for uid, home in homes.items() if uid != 0 and home.startswith("/")}


MEMBERS = Codec(Members, 1, "Run site.yml.")


def members_file(repo: str) -> Path:
    return paths.repo_config_dir(repo) / MEMBERS_FILE


def read_members(file: Path) -> Members:
    """A file that is missing raises too, so that nobody takes it for a repo that all have left."""
    members = MEMBERS.read(file)
    if members is None:
        raise GpugateError(f"{file} is missing. Run site.yml.")
    return members
