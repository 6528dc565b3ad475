"""Deciding how to get from the grants that stand to those that are wanted. Nothing here touches the host.

A change goes in rounds. Each starts from a fresh look under the lock, and may end in a wait for containers without it.
A reservation whose card is open to another repo, or held by one, is withheld until a later round finds the card free.
Every round leaves a store that is true by itself, so a run may die at any point and the warden has nothing to guess.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from .._cdi.cards import beyond, overlap
from .._common.errors import GpugateError
from .._declaration.requests import Request
from .._grants.grant import POOL, Grant
from .._grants.holders import Holder, in_the_way
from .._grants.lending import is_out
from .._grants.planning import explain_undefined, plan_grants, undefined_names
from .._grants.pool.standing import claimed_grants
from .._grants.states import cards_of
from .._grants.stops import Stop
from .._grants.store import Store
from .._grants.withholding import withhold
from .fence import SetFence, open_numbers
from .situation import Situation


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
