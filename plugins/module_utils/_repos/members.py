"""A repo's Unix group and its members by number, even while their directory is down, and putting them in service."""

from __future__ import annotations

import contextlib
import grp
import json
import os
import pwd
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from .._access.audit import member_entry
from .._access.host import Host
from .._base import paths
from .._base.changes import Changes
from .._base.codec import read_document
from .._base.commands import run
from .._base.errors import GpugateError
from .._base.files import read_text, to_json
from .._base.text import excerpt
from .._declare.repos import Repo
from .._declare.stored import HostConfig
from .._gate.policy.settings import parse_settings
from .._system import cgroups, unit_names
from .._system.engine.files import StoredContainer, read_container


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


def install_members(repo: Repo, members: Members, config: HostConfig, host: Host, changes: Changes) -> None:
    """The gate's settings come before this, since they alone admit and refuse."""
    before = recorded_names(repo.name)
    reasons = {user: f"in the group {group}" for group, each in members.rosters.items() for user in sum(each, ())}
    reasons |= dict.fromkeys(repo.users, "listed in `users`")
    joined, left = sorted(members.names - before), sorted(before - members.names)
    events = [("join", user, reasons[user]) for user in joined]
    _record(repo.name, events + [("leave", user, "in none of `users` and `groups`") for user in left], host, changes)
    if left:
        changes.warnings += _left_running(repo.name, left, _running(repo.name, config))
    changes.write(members_file(repo.name), members.to_text())
    ensure_group(repo.name, members.names, members.absent, config.home(repo.name), changes)


def dismiss_members(repo: str, config: HostConfig, reason: str, host: Host, changes: Changes) -> None:
    """This comes before a repo's containers are stopped."""
    _record(repo, [("leave", user, reason) for user in sorted(recorded_names(repo))], host, changes)
    if running := _running(repo, config):
        named = ", ".join(excerpt(each.name + (f" of {each.owner}" if each.owner else "")) for each in running)
        changes.warnings.append(f"Repo {repo} goes, which stops its running containers: {named}.")


def follow_directory(repo: str, config: HostConfig, host: Host, changes: Changes) -> None:
    """Bring a repo's members in line with its groups, and their homes with their accounts."""
    file = paths.repo_config_dir(repo) / "gate.json"
    try:
        gate = parse_settings(json.loads(file.read_bytes()))
    except ValueError as error:
        raise GpugateError(f"{file} is unreadable ({error}). Run site.yml.") from None
    if gate.groups or gate.homes:
        declared = Repo(repo, users=gate.users, groups=gate.groups)
        members = find_members(declared)
        changes.write(file, to_json(replace(gate, uids=frozenset(members.uids)).to_document()))
        install_members(declared, members, config, host, changes)


def _record(repo: str, events: list[tuple[str, str, str]], host: Host, changes: Changes) -> None:
    def add() -> None:
        with host.lock():
            host.ledger.add([member_entry(repo, *event, host.account, host.now()) for event in events])

    if events:
        # A log that cannot be written must not keep anybody in.
        with changes.warning_of(f"A change of the members of {repo} is not in the audit log."):
            changes.do(f"log that {', '.join(f'{user} {event}s' for event, user, _why in events)} {repo}", add)


def _running(repo: str, config: HostConfig) -> list[StoredContainer]:
    containers = (read_container(config.engine_data(repo), each) for each in cgroups.containers(repo))
    return sorted(containers, key=lambda container: container.name)


def _left_running(repo: str, users: Collection[str], running: list[StoredContainer]) -> list[str]:
    stop = f"`docker -H unix://{paths.gate_socket(repo)} stop NAME` stops one."
    owned = {user: [excerpt(each.name) for each in running if (each.owner or "") == user] for user in (*users, "")}
    return [
        f"{user} leaves repo {repo}, and these containers of theirs keep running: {', '.join(names)}. {stop}"
        if user
        else f"Repo {repo} loses {', '.join(users)}. These keep running, and name no owner: {', '.join(names)}. {stop}"
        for user, names in owned.items()
        if names
    ]
