"""Changing a host's grants.

A change goes in rounds. Each starts from a fresh look under the lock, and may end in a wait for containers without it.
A reservation whose card is open to another repo, or held by one, is withheld until a later round finds the card free.
Every round leaves a store that is true by itself, so a run may die at any point and the warden has nothing to guess.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._base.changes import Changes
from .._base.errors import GpugateError
from .._cards.catalog import beyond, overlap
from .fence import SetFence, open_numbers
from .grants import POOL, Grant, cards_of, is_out, troubles
from .holders import Holder, Standing, in_the_way, standing
from .host import Host, Rehearsal, Situation
from .ledger import Store
from .planning import explain_undefined, on_their_way, plan_grants, undefined_names
from .pool.standing import claimed_grants
from .pool.terms import Terms
from .requests import Request
from .stops import Stop
from .withholding import withhold


@dataclass(frozen=True)
class Round:
    """The steps, in the order in which they are taken."""

    record: Store
    fences: Sequence[SetFence]
    stops: Sequence[Stop]
    # The reservations that this round leaves out, and the containers that are in their way.
    withheld: Sequence[Grant]
    blocking: Sequence[tuple[Holder, Grant]]
    # Grants that a preview cannot judge, since it has not written their specs.
    unchecked: Sequence[Grant]


def next_round(request: Request, situation: Situation, tried: Collection[Holder] | None = None) -> Round:
    """`tried` holds the containers that earlier rounds set out to stop. It is None in the first, which may refuse."""
    before, live, now = situation.store, situation.live, situation.now
    wanted, unchecked = _defined_grants(request, situation)
    plan = plan_grants(before.grants, wanted, live.card_map, now, request.accept_moved)
    goal = replace(
        before,
        grants=plan.grants,
        on_revoke=request.on_revoke or before.on_revoke,
        grace_seconds=before.grace_seconds if request.grace_seconds is None else request.grace_seconds,
        platform=live.platform,
    )
    goal = situation.with_loans_moved(goal)
    stops, holders = situation.stops(goal), situation.holders_under(goal.grants)
    blocking = [
        (holder, grant)
        for grant in plan.new_reservations
        for holder, _wider in in_the_way(holders, [_with_its_memory(grant, situation)])
    ]
    doomed = [stop.holder for stop in stops]
    if tried is None and (staying := [(holder, grant) for holder, grant in blocking if holder not in doomed]):
        cure = "Stop it first" + ("" if goal.on_revoke == "stop" else ", or set gpugate_on_revoke: stop")
        raise GpugateError(f"{describe_blocking(staying)} {cure}.")

    held = [grant for _holder, grant in blocking]
    withheld = [g for g in plan.new_reservations if g in held or _is_open_to_others(g, situation, goal.grants)]
    grants = withhold(withheld, goal.grants, before.grants, holders, live.card_map, now)
    # A loan that was called back is on record only until its card is home.
    declared = {grant.key for grant in wanted}
    grants = tuple(grant for grant in grants if grant.key in declared or not grant.lent_by or is_out(grant))
    return Round(
        record=replace(goal, grants=grants),
        fences=situation.fence_steps(grants),
        stops=[stop for stop in stops if stop.holder not in (tried or ())],
        withheld=withheld,
        blocking=blocking,
        unchecked=unchecked,
    )


def describe_blocking(blocking: Sequence[tuple[Holder, Grant]]) -> str:
    return " ".join(
        f"The pool cannot have {grant.device} while {holder} still holds that card."
        if grant.repo == POOL
        else f"Repo {grant.repo} cannot have {grant.device} exclusively while {holder} still holds that card."
        for holder, grant in blocking
    )


def _defined_grants(request: Request, situation: Situation) -> tuple[list[Grant], list[Grant]]:
    live, wanted = situation.live, request.wanted(situation.store.grants)
    undefined = undefined_names(situation.store.grants, wanted, live.card_map, situation.now)
    if undefined and not request.specs_pending:
        problems = live.catalog.problems
        raise GpugateError(" ".join(explain_undefined(g, live.card_map, problems, live.platform) for g in undefined))
    return [grant for grant in wanted if grant not in undefined], undefined


def _with_its_memory(reservation: Grant, situation: Situation) -> Grant:
    return replace(reservation, cards=situation.live.card_map.sharing_memory(reservation.cards))


def _is_open_to_others(reservation: Grant, situation: Situation, grants: Sequence[Grant]) -> bool:
    """While it is, a container can start on the card at any moment, unseen. The pool's cards are open to claims."""
    claimed = (
        claimed_grants(situation.claims, situation.terms, grants, situation.now) if reservation.repo == POOL else ()
    )
    return any(
        overlap(
            beyond(situation.live.cards_behind(open_numbers(rules)), cards_of(repo, claimed)),
            _with_its_memory(reservation, situation).cards,
        )
        for repo, rules in situation.fences.items()
        if repo != reservation.repo
    )


# One closes the fences, one stops what slipped in meanwhile, and one hands over. The rest is for other writers.
_MOST_ROUNDS = 5
_TOO_OLD = "The programs on this host are too old for {}. site.yml upgrades them, and grants.yml does not."
_RUN_AGAIN = "Run again once it has ended; a container on a lost card may need a reboot."


def change_grants(request: Request, host: Host, changes: Changes) -> dict[str, Any]:
    """Return `grants`, `holders` and `stopped`. Raise GpugateError only where nothing has changed."""
    unknown = ["`lent_by`"] if any(grant.lent_by for grant in request.granted) and not host.knows_loans() else []
    unknown += ["gpugate_pool"] if any(g.repo == POOL for g in request.granted) and not host.knows_the_pool() else []
    if unknown:
        if not changes.check_mode:
            raise GpugateError(f"{_TOO_OLD.format(' and '.join(unknown))} Nothing was recorded.")
        changes.warnings.append(_TOO_OLD.format(" and ".join(unknown)))
    if changes.check_mode:
        return _Change(replace(request, repos_revision=None), Rehearsal(host), changes).run()
    return _Change(replace(request, specs_pending=False), host, changes).run()


class _Change:
    def __init__(self, request: Request, host: Host, changes: Changes) -> None:
        self._request, self._host, self._changes = request, host, changes
        self._before = self._after = Store()
        self._terms_before = self._terms_after = Terms()
        self._tried: list[Holder] = []
        self._stopped: list[Holder] = []
        self._holders: list[Holder] = []
        self._has_new_terms = False

    def run(self) -> dict[str, Any]:
        done_before = len(self._changes.actions)
        try:
            self._conclude(*self._take_rounds())
        except (GpugateError, OSError) as error:
            if not (done := self._changes.actions[done_before:]):
                raise GpugateError(f"{error} Nothing was recorded.") from error
            self._changes.failure = f"{error} This run is incomplete. Done so far: {'; '.join(done)}."
        before, after = _as_text(self._before, self._terms_before), _as_text(self._after, self._terms_after)
        self._changes.summary = {"before": before, "after": after}
        return {
            "grants": [grant.to_record() for grant in self._after.grants],
            "holders": [holder.to_record() for holder in self._holders],
            "stopped": [holder.to_record() for holder in self._stopped],
        }

    def _take_rounds(self) -> tuple[Situation, Round]:
        for number in range(_MOST_ROUNDS):
            with self._host.lock():
                self._require_same_repos()
                situation = self._host.look()
                if not number:
                    self._before = self._after = situation.store
                    self._terms_before = self._terms_after = situation.terms or Terms()
                situation = self._with_declared_terms(situation)
                this = next_round(self._request, situation, self._tried if number else None)
                self._require_no_later_declaration(situation.store, this.record)
                stops = self._carry_out(situation, this)
            self._stop(stops)
            # Closing a fence may be all that a withheld reservation or a loan waits for.
            if not ((this.withheld or on_their_way(this.record.grants)) and (stops or this.fences)):
                break
        return situation, this

    def _with_declared_terms(self, situation: Situation) -> Situation:
        """A host that has never had a pool gets no file for one."""
        wanted = self._request.terms
        self._has_new_terms = wanted not in (None, situation.terms) and (
            wanted != Terms() or self._host.terms_file.exists() or any(g.repo == POOL for g in self._request.granted)
        )
        return replace(situation, terms=wanted) if self._has_new_terms else situation

    def _require_same_repos(self) -> None:
        if self._request.repos_revision not in (None, self._host.repos_revision()):
            raise GpugateError(
                "Another run has changed this host's repos since this run set them up, and these grants were declared "
                "for other repos. Let that run finish, then run site.yml with the declaration that should stand."
            )

    def _require_no_later_declaration(self, found: Store, wanted: Store) -> None:
        if self._request.scope is None and _terms(found) not in (_terms(self._after), _terms(wanted)):
            raise GpugateError("Another run has changed the grants while this one waited, and its grants stand.")

    def _carry_out(self, situation: Situation, this: Round) -> list[Stop]:
        """The record comes first, so that nothing is done to a job on the strength of a write that failed."""
        try:
            self._host.record(situation.store, this.record)
        except GpugateError:
            # The store may have been replaced before its audit log failed, and then the fences have to follow.
            with contextlib.suppress(GpugateError, OSError):
                if replace(self._host.ledger.read(), last_entries=()) == replace(this.record, last_entries=()):
                    self._follow(situation, this)
            raise
        self._follow(situation, this)
        stops = self._host.note_stops(this.stops)
        try:
            self._host.log_stops()
        except GpugateError as error:
            self._changes.warnings.append(f"The warden will add the stops to the audit log once it can. {error}")
        return stops

    def _follow(self, situation: Situation, this: Round) -> None:
        self._after = this.record
        if this.record != situation.store:
            self._changes.actions.append("record the revocations" if this.withheld else "record the grants")
        # After the store: a job whose repo gives up its share for a grant of the same card never lacks both.
        if self._has_new_terms and situation.terms:
            self._host.record_terms(situation.terms)
            self._terms_after = situation.terms
            self._changes.actions.append("record the terms of the pool")
        for step in this.fences:
            self._host.set_fence(step)
            self._changes.actions.append(f"set the fence of {step.repo}")

    def _stop(self, stops: list[Stop]) -> None:
        self._tried += [stop.holder for stop in stops]
        ended = self._host.stop(stops)
        self._stopped += ended
        self._changes.actions += [f"stop {holder}" for holder in ended]

    def _conclude(self, situation: Situation, last: Round) -> None:
        grants, warn = last.record.grants, self._changes.warnings.append
        running = (holder for holder in situation.holders_under(grants) if holder not in self._stopped)
        standings = {holder: standing(holder, grants, situation.now) for holder in running}
        revoked = [holder for holder in standings if standings[holder] is Standing.REVOKED]
        self._holders = list(dict.fromkeys([*(holder for holder, _grant in last.blocking), *revoked]))
        if last.withheld:
            names = ", ".join(f"{grant.device} for repo {grant.repo}" for grant in last.withheld)
            cause = describe_blocking(last.blocking) or "Other runs keep opening the card to other repos."
            self._changes.failure = (
                f"The revocation is incomplete. {cause} All else is recorded, and only this reservation is withheld: "
                f"{names}. Its repo keeps the cards that it had. {_RUN_AGAIN}"
            )
        elif revoked and last.record.on_revoke == "stop":
            self._changes.failure = (
                f"The revocation is incomplete: {'; '.join(map(str, revoked))} did not stop in time. "
                f"The grants are recorded. {_RUN_AGAIN}"
            )
        for holder, verdict in standings.items():
            if verdict is Standing.REVOKED and last.record.on_revoke == "report":
                warn(f"The grant has ended, but {holder} still holds the device.")
            elif verdict is Standing.ASTRAY:
                warn(f"The cards have changed under {holder}, whose own is no longer granted. It is left running.")
        self._changes.warnings += troubles(grants, situation.now)
        for repo in sorted({grant.repo for grant in grants}.union(self._terms_after.shares) - {POOL}):
            if not self._host.is_set_up(repo):
                warn(f"Repo {repo} has grants, but is not set up on this host. Check its name, or run site.yml.")
        if last.unchecked:
            self._after = replace(last.record, grants=(*grants, *last.unchecked))
            self._changes.actions.append("record the grants of the new specs")
            names = ", ".join(sorted({grant.device for grant in last.unchecked}))
            warn(f"Not checked, because only a real run writes the CDI specs: {names}.")


def _terms(store: Store) -> set[tuple[object, ...]]:
    return {(grant.key, grant.terms) for grant in store.grants}


def _as_text(store: Store, terms: Terms) -> str:
    lines = [f"on_revoke: {store.on_revoke}, after {store.grace_seconds} s"]
    lines += [f"{g.repo}: {g.describe()} on {', '.join(sorted(g.cards)) or 'no card'}" for g in store.grants]
    lines += [f"{POOL}: {terms.describe()}"] if terms.describe() else []
    return "".join(f"{line}\n" for line in lines)
