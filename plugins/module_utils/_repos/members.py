"""Finding a repo's members, even while their directory is down, putting them in service, and following their groups."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from functools import partial
from typing import NamedTuple

from .._access.audit import JOIN, LEAVE, member_entry
from .._access.host import WARDEN_ACCOUNT, Host
from .._access.members import MEMBERS, MEMBERS_FILE, Members, members_file, read_members
from .._base import paths
from .._base.changes import Changes
from .._base.duty import Again
from .._base.errors import GpugateError
from .._base.files import locked, locked_unless
from .._base.text import excerpt
from .._declare.stored import HostConfig, part, read_host_config
from .._declare.variables import Repo, RepoSettings
from .._gate.policy.settings import GATE_FILE
from .._system import cgroups
from .._system.engine.files import StoredContainer, read_container
from .accounts import ensure_group, find_account, find_group, is_unclaimed, read_roster

_FOLLOW_SECONDS, _LOOK_SECONDS = 15.0, 300.0


def member_uids(repo: str) -> set[int]:
    """Return the uids that the repo's gate admits besides root, or raise GpugateError where they cannot be known."""
    return set(read_members(members_file(repo)).uids.values())


def recorded_homes(repos: str = "*") -> dict[str, dict[int, str]]:
    """Return the homes of the members of each repo that matches the pattern, by uid."""
    return {repo: members.homes_by_uid for repo, members in _recorded(repos).items()}


def recorded_uids(repo: str) -> set[int]:
    return {uid for members in _recorded(repo).values() for uid in members.uids.values()}


def _recorded(repos: str = "*") -> dict[str, Members]:
    """Return the members of those repos that match the pattern and have a sound record."""
    found = {}
    for file in sorted(paths.repo_config_dir("").glob(f"{repos}/{MEMBERS_FILE}")):
        with contextlib.suppress(GpugateError):
            found[file.parent.name] = read_members(file)
    return found


def _recorded_names(repo: str) -> set[str]:
    members = _recorded(repo).get(repo)
    return members.names if members else set(getattr(find_group(repo), "gr_mem", ()))


class Census(NamedTuple):
    members: Members
    # Those of `users` that the host has never known as members.
    unknown: tuple[str, ...]
    absent_groups: tuple[str, ...]


def take_census(repo: Repo) -> Census:
    """Ask the directory. For whoever it does not find at present, the records answer."""
    census = _census(repo, _recorded(repo.name))
    # The records of all repos count then, so that one can join another repo during an outage.
    return census if _is_complete(repo, census) else _census(repo, _recorded())


def _is_complete(repo: Repo, census: Census) -> bool:
    return not (census.unknown or census.members.absent) and len(census.members.groups) == len(repo.groups)


def _census(repo: Repo, recorded: dict[str, Members]) -> Census:
    records = [recorded[name] for name in sorted(recorded, key=lambda name: name == repo.name)]
    before = {name: roster for record in records for name, roster in record.groups.items()}
    now = {group: read_roster(group, before.get(group)) for group in repo.groups}
    rosters = {group: roster for group in repo.groups if (roster := now[group] or before.get(group))}
    users = sorted({*repo.users, *(user for each in rosters.values() for user in each.users)})

    found = {user: account for user in users if (account := find_account(user))}
    missing = [user for user in users if user not in found]
    known = {user for record in records for user in record.names}
    known.update(getattr(find_group(repo.name), "gr_mem", ()) if missing else ())
    absent = tuple(user for user in missing if user in known)
    numbers = {user: uid for record in records for user, uid in record.uids.items()}
    # A number that has passed to another account is that account's now.
    kept = {user: numbers[user] for user in absent if user in numbers and is_unclaimed(numbers[user])}
    homes = {user: home for record in records for user, home in record.homes.items() if user in kept}
    members = Members(
        uids={**{user: account.pw_uid for user, account in found.items()}, **kept},
        absent=absent,
        homes={**homes, **{user: account.pw_dir.rstrip("/") or "/" for user, account in found.items()}},
        groups=rosters,
    )
    unknown = tuple(user for user in missing if user not in absent and user in repo.users)
    return Census(members, unknown, tuple(group for group in rosters if now[group] is None))


def install_members(repo: Repo, members: Members, config: HostConfig, host: Host, changes: Changes) -> None:
    with locked_unless(changes.check_mode, paths.members_lock(repo.name)):
        _install(repo, members, config, host, changes)


def _install(repo: Repo, members: Members, config: HostConfig, host: Host, changes: Changes) -> None:
    before = _recorded_names(repo.name)
    # This file alone admits and refuses, so it comes first.
    changes.write(members_file(repo.name), MEMBERS.text(members))
    reasons = {user: f"in the group {group}" for group, each in members.groups.items() for user in each.users}
    reasons |= dict.fromkeys(repo.users, "listed in `users`")
    joined, left = sorted(members.names - before), sorted(before - members.names)
    events = [(JOIN, user, reasons[user]) for user in joined]
    _record(repo.name, events + [(LEAVE, user, "in none of `users` and `groups`") for user in left], host, changes)
    if left:
        changes.warnings += _left_running(repo.name, left, _running(repo.name, config))
    ensure_group(repo.name, members.names, members.absent, config.folder(repo.name), changes)


def dismiss_members(repo: str, config: HostConfig, reason: str, host: Host, changes: Changes) -> None:
    """This comes before a repo's containers are stopped."""
    with locked_unless(changes.check_mode, paths.members_lock(repo)):
        _record(repo, [(LEAVE, user, reason) for user in sorted(_recorded_names(repo))], host, changes)
    if running := _running(repo, config):
        named = ", ".join(excerpt(each.name + (f" of {each.owner}" if each.owner else "")) for each in running)
        changes.warnings.append(f"Repo {repo} is removed, which stops its running containers: {named}.")


def follow_directory(repo: str, changes: Changes) -> Again:
    """The duty that keeps a repo's members in line with its groups and accounts, and mends their record."""
    # A repo that is being removed loses its socket first.
    seconds = _LOOK_SECONDS
    if paths.gate_socket(repo).exists():
        declared, before = _declared(repo), _recorded(repo).get(repo)
        if declared.groups or declared.homes or not before:
            _follow(declared, before, changes)
            seconds = _FOLLOW_SECONDS
    return Again(
        seconds,
        files=[
            members_file(repo),
            paths.gate_socket(repo),
            paths.HOST_CONFIG,
            paths.repo_config_dir(repo) / "gate.json",
        ],
        settle_seconds=1,
    )


def _follow(repo: Repo, before: Members | None, changes: Changes) -> None:
    census = take_census(repo)
    if not (before or _is_complete(repo, census)):
        raise GpugateError(
            f"{members_file(repo.name)} is missing or damaged, and the host does not find all of the repo's accounts "
            "and groups. Check the directory service, or run site.yml."
        )
    install = partial(_install, repo, census.members, read_host_config(), Host(WARDEN_ACCOUNT))
    install(preview := Changes(check_mode=True))
    if preview.actions:
        with contextlib.ExitStack() as own_lock:
            # A run has the say. Its lock is let go before gpasswd, which asks the directory too.
            with locked(paths.REPOS_LOCK):
                own_lock.enter_context(locked(paths.members_lock(repo.name)))
            if paths.gate_socket(repo.name).exists() and _declared(repo.name) == repo:
                install(changes)


def _declared(repo: str) -> Repo:
    """A run writes host.json last, so after an interrupted one it could bring back somebody who has left."""
    file = paths.repo_config_dir(repo) / "gate.json"
    if not (gate := GATE_FILE.read(file)):
        raise GpugateError(f"{file} is missing. Run site.yml.")
    return Repo(repo, **part(RepoSettings, gate))


def membership_problems(config: HostConfig) -> Iterator[str]:
    """Name what former members still run. Only root can see whose a container is."""
    for repo in config.repos:
        try:
            members = read_members(members_file(repo))
        except GpugateError as error:
            if members_file(repo).parent.is_dir():
                yield f"The members of repo {repo} are unknown. {error}"
            continue
        # The gate labels a container with its creator's number where it knows no name.
        admitted = {*members.names, *map(str, members.uids.values()), "root", None}
        agents = admitted.intersection(config.repos[repo].acts_for_others)
        for container in _running(repo, config):
            if container.owner not in admitted and container.made_by not in agents:
                name, owner = excerpt(container.name), excerpt(container.owner or "")
                yield (
                    f"Container {name} of repo {repo} still runs, and its owner {owner} is no member any more. Stop it "
                    f"with `docker -H unix://{paths.gate_socket(repo)} stop {container.id[:12]}`, or add them again."
                )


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
    owned = {
        user: [excerpt(each.name) for each in running if user in (each.owner or "", each.made_by)]
        for user in (*users, "")
    }
    return [
        f"{user} leaves repo {repo}, and these containers of theirs keep running: {', '.join(names)}. {stop}"
        if user
        else f"Repo {repo} loses {', '.join(users)}. These have no owner label, and run on: {', '.join(names)}. {stop}"
        for user, names in owned.items()
        if names
    ]
