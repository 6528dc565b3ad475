"""A run's change of the ledger: one write, and then the stops that it calls for.

The ledger says at once what was declared. A card that changes hands waits in it until it is empty, so a run may die at
any point, and the warden finishes what it began.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._base.changes import Changes
from .._base.errors import GpugateError
from .._base.times import format_time
from .._cards.catalog import overlap
from .._declare import values
from .._declare.grants import POOL, DeclaredGrant, Terms
from .._declare.repos import read_pool, read_repos
from .._declare.settings import read_variable
from .enforce import close, enforce, follow, put_on_record, revocations, settled
from .grants import BOOKED, Grant, describe_loan
from .holders import Holder, Standing
from .host import Host, Look, Rehearsal
from .ledger import Ledger
from .planning import explain_undefined, plan_drains, plan_grants, undefined_names
from .stops import Stop

# One stops the jobs, one those that slipped in meanwhile, and one hands over. The rest is for other writers.
_MOST_ROUNDS = 5


@dataclass(frozen=True)
class Request:
    """What is None stays as it is."""

    granted: Sequence[DeclaredGrant]
    # The repo and name of the grants that the request speaks for. None means the whole host.
    scope: frozenset[tuple[str, str]] | None = None
    terms: Terms | None = None
    drain: Sequence[str] | None = None
    on_revoke: str | None = None
    grace_seconds: int | None = None
    on_unhealthy: str | None = None
    accept_moved: bool = False
    specs_pending: bool = False
    repos_revision: str | None = None


def read_request(arguments: Mapping[str, Any]) -> Request:
    """Read the arguments of `cdi_grant`, in either of its forms."""
    if arguments["repo"] is None:
        repos, pool = read_repos(arguments["repos"]), read_pool(arguments.get("pool"))
        request = Request([*(grant for repo in repos for grant in repo.grants), *pool.grants], terms=pool.terms(repos))
    else:
        repo = values.repo_name(arguments["repo"], "repo")
        until = None if arguments["until"] is None else values.end_time(arguments["until"], "until")
        devices = sorted(set(values.each(arguments["devices"], "devices", values.device_name)))
        granted = [DeclaredGrant(repo, device, bool(arguments["exclusive"]), until) for device in devices]
        request = Request([] if arguments["state"] == "absent" else granted, frozenset((repo, d) for d in devices))
    # The variable that each option stands for.
    variables = {name: name for name in ("drain", "on_revoke", "on_unhealthy")} | {
        "grace_seconds": "revoke_grace_seconds"
    }
    return replace(
        request,
        **{
            key: read_variable(name, arguments[key])
            for key, name in variables.items()
            if arguments.get(key) is not None
        },
        accept_moved=arguments["accept_moved_cards"],
        specs_pending=arguments["specs_pending"],
        repos_revision=arguments["repos_revision"],
    )


def declared_request(variables: Mapping[str, Any], specs_pending: bool, repos_revision: str | None) -> Request:
    """Read what the role `grants` would pass to `cdi_grant`."""
    passed = {name: variables.get(name) for name in ("repos", "pool", "drain", "on_revoke", "on_unhealthy")}
    return read_request(
        {
            **passed,
            "repo": None,
            "grace_seconds": variables.get("revoke_grace_seconds"),
            "accept_moved_cards": read_variable("accept_moved_cards", variables.get("accept_moved_cards", False)),
            "specs_pending": specs_pending,
            "repos_revision": repos_revision,
        }
    )


def plan(request: Request, look: Look, warnings: list[str]) -> tuple[Look, list[Grant]]:
    """Return the look with the next ledger, and the grants that a preview cannot judge for want of their specs."""
    old, live, now = look.ledger, look.live, look.now
    untouched = [] if request.scope is None else [g for g in _declared(old) if g.key[:2] not in request.scope]
    wanted = [*untouched, *map(Grant.of, request.granted)]
    undefined = undefined_names(old.grants, wanted, live.card_map, now)
    if undefined and not request.specs_pending:
        problems = live.catalog.problems
        raise GpugateError(" ".join(explain_undefined(g, live.card_map, problems, live.platform) for g in undefined))
    drains = old.drains
    if request.drain is not None:
        known = {name: frozenset[str]() for name in request.drain if request.specs_pending}
        known |= {grant.device: grant.cards | grant.lent for grant in old.grants}
        drains = plan_drains(request.drain, old.drains, known, live.card_map, warnings)
    defined = [grant for grant in wanted if grant not in undefined]
    new = Ledger(
        grants=plan_grants(old.grants, defined, live.card_map, now, request.accept_moved),
        pool=request.terms or old.pool,
        drains=drains,
        on_revoke=request.on_revoke or old.on_revoke,
        grace_seconds=old.grace_seconds if request.grace_seconds is None else request.grace_seconds,
        on_unhealthy=request.on_unhealthy or old.on_unhealthy,
        platform=live.platform,
    )
    return settled(replace(look, ledger=new)), undefined


def change_grants(request: Request, host: Host, changes: Changes) -> dict[str, Any]:
    """Return `grants`, `holders` and `stopped`. Raise GpugateError only where nothing has changed."""
    if changes.check_mode:
        return _Change(replace(request, repos_revision=None), Rehearsal(host), changes).run()
    return _Change(replace(request, specs_pending=False), host, changes).run()


class _Change:
    def __init__(self, request: Request, host: Host, changes: Changes) -> None:
        self._request, self._host, self._changes = request, host, changes
        self._before = self._after = Ledger()
        self._tried: list[Stop] = []
        self._stopped: list[Holder] = []
        self._holders: list[Holder] = []
        self._unchecked: list[Grant] = []

    def run(self) -> dict[str, Any]:
        done_before = len(self._changes.actions)
        try:
            self._conclude(self._take_rounds())
        except (GpugateError, OSError) as error:
            if not (done := self._changes.actions[done_before:]):
                raise GpugateError(f"{error} Nothing was recorded.") from error
            self._changes.failure = f"{error} This run is incomplete. Done so far: {'; '.join(done)}."
        self._changes.summary = {
            "before": _as_text(self._before) + "".join(f"running: {holder}\n" for holder in self._stopped),
            "after": _as_text(self._after) + "".join(f"stopped: {holder}\n" for holder in self._stopped),
        }
        return {
            "grants": [grant.to_record() for grant in self._after.grants],
            "holders": [holder.to_record() for holder in self._holders],
            "stopped": [holder.to_record() for holder in self._stopped],
        }

    def _take_rounds(self) -> Look:
        host, changes = self._host, self._changes
        for number in range(_MOST_ROUNDS):
            with host.lock():
                look = self._look()
                look = follow(host, self._after_waiting(look) if number else self._record(look), changes)
                self._after, tried = look.ledger, [stop.holder for stop in self._tried]
                stops = [stop for stop in revocations(look) if stop.holder not in tried and number < _MOST_ROUNDS - 1]
                stops = put_on_record(host, stops, changes.warnings.append) if stops else []
            if not stops:
                break
            self._tried += stops
            changes.warnings += [f"This run stops {stop.holder}, because {stop.reason}." for stop in stops]
            ended = host.stop(stops)
            self._stopped += ended
            changes.actions += [f"stop {holder}" for holder in ended]
        return look

    def _look(self) -> Look:
        if self._request.repos_revision not in (None, self._host.repos_revision()):
            raise GpugateError(
                "Another run has changed this host's repos since this run set them up, and these grants were declared "
                "for other repos. Let that run finish, then run site.yml with the declaration that should stand."
            )
        look = self._host.look()
        if look.damage:
            raise look.damage
        return look

    def _record(self, found: Look) -> Look:
        """This comes before any stop, so that nothing is done to a job on the strength of a write that failed."""
        host, changes, closing = self._host, self._changes, Changes(check_mode=False)
        self._before = self._after = found.ledger
        look, self._unchecked = plan(self._request, found, changes.warnings)
        try:
            if any(not jobs for _grant, jobs in look.access.waits()):
                # Only a fence is in the way. Once it has closed, the card passes in the same write.
                close(host, look, closing)
                look, self._unchecked = plan(self._request, host.look(), [])
            host.record(look.ledger)
        except GpugateError:
            # The ledger may have been replaced before its audit log failed. The locks follow whichever stands.
            with contextlib.suppress(GpugateError, OSError):
                self._note(host.ledger.read())
                enforce(host, settled(host.look()), closing)
            raise
        self._note(look.ledger)
        changes.include(closing)
        return look

    def _note(self, ledger: Ledger) -> None:
        self._after = ledger
        self._changes.actions += ["record the grants"] if ledger != self._before else []

    def _after_waiting(self, look: Look) -> Look:
        found, wanted = ({(grant.key, grant.terms) for grant in _declared(each)} for each in (look.ledger, self._after))
        if self._request.scope is None and found != wanted:
            raise GpugateError("Another run has changed the grants while this one waited, and its grants stand.")
        return settled(look)

    def _conclude(self, look: Look) -> None:
        decided, warnings = look.access, self._changes.warnings
        revoked = [holder for holder in decided.holders(Standing.REVOKED) if holder not in self._stopped]
        self._holders = list(dict.fromkeys([*revoked, *(each for _grant, jobs in decided.waits() for each in jobs)]))
        if revoked and look.ledger.on_revoke == "stop":
            self._changes.failure = (
                f"The revocation is incomplete: {'; '.join(map(str, revoked))} did not stop in time. The grants are "
                "recorded, and the warden passes its card on once it has ended. A container on a lost card may need "
                "a reboot."
            )
        else:
            warnings += [f"A card was revoked or lent, but {holder} is still on it." for holder in revoked]
        for holder in decided.holders(Standing.ASTRAY):
            warnings.append(
                f"The hardware has changed, and {holder} is on a card that is no longer granted. It is left running."
            )
        warnings += [*decided.problems(), *self._coming_stops(look)]
        for repo in sorted(
            {str(g.owner) for g in look.ledger.grants if g.owner != POOL}.union(look.ledger.pool.shares)
        ):
            if not self._host.is_set_up(repo):
                warnings.append(
                    f"Repo {repo} has grants, but is not set up on this host. Check its name, or run site.yml."
                )
        if self._unchecked:
            self._after = replace(look.ledger, grants=(*look.ledger.grants, *self._unchecked))
            self._changes.actions.append("record the grants of the new specs")
            names = ", ".join(sorted({grant.device for grant in self._unchecked}))
            warnings.append(f"Not checked, because only a real run writes the CDI specs: {names}.")

    def _coming_stops(self, look: Look) -> Iterator[str]:
        known = {grant.key for grant in self._before.grants}
        for loan in look.ledger.grants if look.ledger.on_revoke == "stop" else ():
            jobs = [
                each for each in look.observed.holders if each.repo != loan.owner and overlap(each.cards, loan.cards)
            ]
            if jobs and loan.state == BOOKED and loan.start and loan.key not in known:
                yield (
                    f"At {format_time(loan.start)} the warden stops what still runs of {'; '.join(map(str, jobs))}, "
                    f"because {describe_loan(loan)}."
                )


def _declared(ledger: Ledger) -> list[Grant]:
    return [grant for grant in ledger.grants if not grant.is_called_back]


def _as_text(ledger: Ledger) -> str:
    lines = [f"on_revoke: {ledger.on_revoke}, after {ledger.grace_seconds} s", f"on_unhealthy: {ledger.on_unhealthy}"]
    lines += [f"{g.owner}: {g.describe()} on {', '.join(sorted(g.cards)) or 'no card'}" for g in ledger.grants]
    lines += [f"{POOL}: {ledger.pool.describe()}"] if ledger.pool.describe() else []
    lines += [f"drain: {name}" for name in ledger.drains]
    return "".join(f"{line}\n" for line in lines)
