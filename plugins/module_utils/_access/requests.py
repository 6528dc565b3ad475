"""The arguments of `cdi_grant`, in either of its forms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._declare import values
from .._declare.repos import device_name, read_pool, read_repos, repo_name
from .._declare.values import end_time
from .grants import Grant
from .pool.terms import Terms


@dataclass(frozen=True)
class Request:
    granted: tuple[Grant, ...]
    # The repo and name of each recorded grant that the request speaks for. None means the whole host.
    scope: frozenset[tuple[str, str]] | None = None
    on_revoke: str | None = None
    grace_seconds: int | None = None
    accept_moved: bool = False
    specs_pending: bool = False
    repos_revision: str | None = None
    # None leaves the pool's terms as they are. Its cards are among `granted`.
    terms: Terms | None = None

    def wanted(self, recorded: Sequence[Grant]) -> list[Grant]:
        untouched = [grant for grant in recorded if self.scope is not None and grant.key not in self.scope]
        return [*untouched, *self.granted]


def read_request(arguments: Mapping[str, Any]) -> Request:
    if arguments["repo"] is None:
        repos, pool = read_repos(arguments["repos"]), read_pool(arguments.get("pool"))
        declared = (*(grant for repo in repos for grant in repo.grants), *pool.grants)
        granted = tuple(
            Grant(str(g.owner), g.device, g.exclusive, g.until, lent_by=g.lent_by, start=g.start) for g in declared
        )
        scope = None
        terms = pool.terms(repos)
    else:
        granted, terms = _one_repo(arguments), None
        scope = frozenset(grant.key for grant in granted)
    return Request(
        granted=() if arguments["state"] == "absent" else granted,
        scope=scope,
        on_revoke=None if arguments["on_revoke"] is None else values.on_revoke(arguments["on_revoke"]),
        grace_seconds=None if arguments["grace_seconds"] is None else values.grace_seconds(arguments["grace_seconds"]),
        accept_moved=arguments["accept_moved_cards"],
        specs_pending=arguments["specs_pending"],
        repos_revision=arguments["repos_revision"],
        terms=terms,
    )


def _one_repo(arguments: Mapping[str, Any]) -> tuple[Grant, ...]:
    repo = repo_name(arguments["repo"], "repo")
    until = None if arguments["until"] is None else end_time(arguments["until"], "until")
    devices = sorted(set(values.each(arguments["devices"], "devices", device_name)))
    return tuple(Grant(repo, device, bool(arguments["exclusive"]), until) for device in devices)
