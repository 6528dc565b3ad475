"""Putting a repo's members in service, on the record, and with word of what those who go leave running."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import replace

from .._common import paths
from .._common.changes import Changes
from .._common.errors import GpugateError
from .._common.files import to_json
from .._common.masking import excerpt
from .._declaration.repos import Repo
from .._enforcement.host import Host
from .._gate.policy.settings import parse_settings
from .._grants.audit import member_entry
from .._system import cgroups
from .._system.docker.stored_containers import StoredContainer, read_container
from .._system.host_config import HostConfig
from .groups import ensure_group
from .members import Members, find_members, members_file, recorded_names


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
