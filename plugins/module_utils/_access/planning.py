"""From the grants that stand and the grants that are wanted to the next ones, or to the reasons against them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from .._base.cdi_names import nearest, why_not_on_platform
from .._base.errors import GpugateError
from .._cards.catalog import CardMap, Cards, SpecProblem, beyond, overlap
from .._declare.grants import DeclaredGrant, double_booking
from .grants import ACTIVE, ARRIVING, BOOKED, EXPIRED, POOL, RETURNING, Grant, cards_of, in_force, is_out, settle, whole


def plan_loans(
    recorded: Sequence[Grant],
    wanted: Sequence[Grant],
    reservations: Sequence[Grant],
    card_map: CardMap,
    now: datetime,
    accept_moved: bool,
) -> list[Grant]:
    """Return the wanted loans, and those that are called back early: their cards have yet to reach the owner."""
    before = {loan.key: loan for loan in recorded if loan.lent_by}
    loans = [_planned(wish, before.get(wish.key), card_map, accept_moved) for wish in wanted if wish.lent_by]
    keys = {wish.key for wish in wanted}
    called_back = (
        replace(loan, until=min(loan.until or now, now))
        for loan in before.values()
        if loan.key not in keys and is_out(loan) and overlap(loan.cards, cards_of(loan.lent_by, reservations))
    )
    return [*loans, *called_back]


def loan_conflicts(loans: Sequence[Grant], others: Sequence[Grant], card_map: CardMap, now: datetime) -> Iterator[str]:
    """`others` are the grants in force that are no such loans."""
    standing = [loan for loan in loans if loan.cards and not loan.has_ended(now)]
    for loan in standing:
        lasting = [grant for grant in others if grant.exclusive and _outlasts(grant, loan)]
        if beyond(loan.cards, cards_of(loan.lent_by, lasting)):
            yield (
                f"Repo {loan.lent_by} cannot lend {loan.device} to repo {loan.repo}, since it has not reserved that "
                "card for the whole loan. Give it a grant of the card with `exclusive: true`, or remove the loan."
            )
        siblings = card_map.sharing_memory(loan.cards) - loan.cards
        for grant in (grant for grant in others if grant.repo != loan.repo and grant.cards & siblings):
            if beyond(grant.cards & siblings, cards_of(loan.repo, standing)):
                yield f"{loan.device} shares its memory with {grant.device} of repo {grant.repo}. Lend both or neither."
    for first, second in itertools.combinations(standing, 2):
        if overlap(first.cards, second.cards) and (clash := double_booking(_declared(first), _declared(second), now)):
            yield clash


def on_their_way(grants: Sequence[Grant]) -> list[Grant]:
    return [grant for grant in grants if grant.state in (ARRIVING, RETURNING)]


def hand_over(
    grants: Sequence[Grant], occupied: Mapping[str, Cards], card_map: CardMap, now: datetime
) -> tuple[Grant, ...]:
    """Pass on each card that no other repo is still on. `grants` are settled, and so is the result."""

    def is_free_for(repo: str, loan: Grant) -> bool:
        return not any(overlap(cards, loan.cards) for other, cards in occupied.items() if other != repo)

    def moved(loan: Grant) -> Grant:
        if loan.state == ARRIVING and is_free_for(loan.repo, loan):
            return replace(loan, state=ACTIVE)
        if loan.state == RETURNING and (is_free_for(loan.lent_by, loan) or not beyond(loan.cards, lent_again)):
            return replace(loan, state=EXPIRED if loan.has_ended(now) else BOOKED)
        return loan

    # The loan that follows does the waiting.
    lent_again = {card for loan in in_force(grants, now) if loan.lent_by for card in loan.cards}
    return settle(list(map(moved, grants)), card_map, now) if on_their_way(grants) else tuple(grants)


def next_turning_point(grants: Sequence[Grant], now: datetime) -> datetime | None:
    """Return when the clock alone next changes a grant."""
    ends = (grant.until for grant in in_force(grants, now))
    starts = (grant.start for grant in grants if grant.state_at(now) == BOOKED)
    return min(filter(None, (*ends, *starts)), default=None)


def _planned(wish: Grant, old: Grant | None, card_map: CardMap, accept_moved: bool) -> Grant:
    named = card_map.of_name(wish.device) if wish.device in card_map.names else frozenset()
    if old is None or (old.state == EXPIRED and old.until != wish.until):
        return replace(wish, cards=named, state=BOOKED)
    if accept_moved and old.state != EXPIRED and beyond(card_map.reached_now(wish.device), old.cards):
        return replace(wish, cards=named, state=BOOKED)
    return replace(wish, cards=frozenset(map(card_map.best_name, old.cards)), state=old.state, reason=old.reason)


def _outlasts(reservation: Grant, loan: Grant) -> bool:
    return reservation.until is None or (loan.until is not None and reservation.until >= loan.until)


def misfits(grants: Sequence[Grant], new: Sequence[Grant], card_map: CardMap) -> Iterator[str]:
    """Only what is `new` can be refused: hardware that moves under the pool must not stop a run."""
    for grant in new:
        if grant.repo == POOL and len(grant.cards) > 1:
            yield f"gpugate_pool: {grant.device} reaches {len(grant.cards)} cards. List each under a name of its own."
    for first, second in itertools.combinations(sorted(grants, key=lambda grant: grant.repo != POOL), 2):
        if first.repo != POOL:
            break
        if not ((first in new or second in new) and overlap(card_map.sharing_memory(first.cards), second.cards)):
            continue
        if second.repo == POOL:
            yield f"gpugate_pool: {first.device} and {second.device} share a card or its memory. Keep one."
        else:
            yield (
                f"{first.device} is in gpugate_pool, and repo {second.repo}'s grant of {second.device} reaches the "
                "same card. Take the card out of one of the two."
            )


@dataclass(frozen=True)
class Plan:
    grants: tuple[Grant, ...]
    # Those that reserve a card which their repo had not reserved. Other repos have to be off it first.
    new_reservations: tuple[Grant, ...]


def plan_grants(
    recorded: Sequence[Grant], wanted: Sequence[Grant], card_map: CardMap, now: datetime, accept_moved: bool = False
) -> Plan:
    """Every wanted name must be recorded already, defined, or past its end: see `undefined_names`."""
    before, wishes = ([whole(grant) for grant in each if not grant.lent_by] for each in (recorded, wanted))
    own, claims = _own_grants(before, wishes, card_map, now, accept_moved)
    standing = in_force(own, now)
    if conflicts := list(misfits(standing, claims, card_map)):
        raise GpugateError(" ".join(conflicts))
    if conflicts := list(_conflicts(standing, claims, card_map)):
        raise GpugateError(" ".join([*conflicts, "Remove one grant, or drop `exclusive`."]))
    loans = plan_loans(recorded, wanted, [g for g in standing if g.exclusive], card_map, now, accept_moved)
    if conflicts := list(loan_conflicts(loans, standing, card_map, now)):
        raise GpugateError(" ".join(conflicts))

    grants = settle([*own, *loans], card_map, now)
    lent = {grant.key: grant.lent for grant in grants}
    claims = [replace(claim, cards=claim.cards - lent[claim.key], lent=lent[claim.key]) for claim in claims]
    reserved = [grant for grant in in_force(recorded, now) if grant.exclusive and grant.state != ARRIVING]
    return Plan(grants, tuple(g for g in claims if g.exclusive and beyond(g.cards, cards_of(g.repo, reserved))))


def _own_grants(
    recorded: Sequence[Grant], wanted: Sequence[Grant], card_map: CardMap, now: datetime, accept_moved: bool
) -> tuple[list[Grant], list[Grant]]:
    """Return the grants as if nothing were lent, and those of them that claim something new."""
    ends = {grant.key: grant.until for grant in wanted}
    # A loan that has ended comes back only with another end, and then as a new grant.
    kept = [g for g in recorded if g.key in ends and not (g.has_ended(now) and g.until != ends[g.key])]
    standing = {grant.key: grant for grant in settle(kept, card_map, now)}

    grants, claims = [], []
    for wish in wanted:
        old = standing.get(wish.key)
        grant = replace(old, exclusive=wish.exclusive, until=wish.until) if old else wish
        moved = accept_moved and beyond(card_map.reached_now(grant.device), grant.cards)
        if (old is None or moved) and grant.device in card_map.names:
            grant = replace(grant, cards=card_map.of_name(grant.device))
        if not grant.has_ended(now) and (old is None or moved or grant.exclusive > old.exclusive):
            grant = without_control_nodes(grant, card_map)
            claims.append(grant)
        grants.append(grant)
    return grants, claims


def without_control_nodes(grant: Grant, card_map: CardMap) -> Grant:
    """A record from release 1.0, or from when a kind had one device, counts its control nodes among the cards."""
    return replace(grant, cards=grant.cards - card_map.control_nodes or grant.cards)


def shared_reservations(grants: Sequence[Grant], card_map: CardMap, now: datetime) -> list[str]:
    """Name the reservations that stand, though another repo has their memory. Release 1.0 allowed that."""
    return [
        f"{conflict} Remove one grant, or drop `exclusive`."
        for first, second in _rivals([grant for grant in in_force(grants, now) if not grant.lent_by])
        if (conflict := _memory_conflict(first, second, card_map))
    ]


def _conflicts(grants: Sequence[Grant], claims: Sequence[Grant], card_map: CardMap) -> Iterator[str]:
    """Only a new claim can conflict: hardware that moves under standing grants must not stop a run."""
    claimed = {grant.key for grant in claims}
    for first, second in _rivals(grants):
        if claimed.isdisjoint((first.key, second.key)):
            continue
        if shared := overlap(first.cards, second.cards):
            yield f"{_both(first, second)} both reach card {', '.join(shared)}."
        elif conflict := _memory_conflict(first, second, card_map):
            yield conflict


def _rivals(grants: Sequence[Grant]) -> Iterator[tuple[Grant, Grant]]:
    """Pair each reservation with each grant of another repo."""
    pairs = itertools.combinations(sorted(grants, key=lambda g: (not g.exclusive, g.key)), 2)
    return ((first, second) for first, second in pairs if first.exclusive and first.repo != second.repo)


def _memory_conflict(first: Grant, second: Grant, card_map: CardMap) -> str | None:
    if second.cards & (card_map.sharing_memory(first.cards) - first.cards):
        return f"{_both(first, second)} reach compute instances of one GPU instance, which share its memory."
    return None


def _both(first: Grant, second: Grant) -> str:
    return f"Repo {first.repo}'s exclusive grant of {first.device} and repo {second.repo}'s grant of {second.device}"


def undefined_names(
    recorded: Sequence[Grant], wanted: Sequence[Grant], card_map: CardMap, now: datetime
) -> list[Grant]:
    """Return the new grants that no spec defines. A standing grant outlives its device."""
    standing = {grant.key for grant in recorded if not grant.has_ended(now)}
    return [g for g in wanted if g.device not in card_map.names and g.key not in standing and not g.has_ended(now)]


def explain_undefined(grant: Grant, card_map: CardMap, problems: Sequence[SpecProblem], platform: str) -> str:
    broken = [f"{problem.file}: {problem.reason}" for problem in problems if grant.device in problem.names]
    close = ", ".join(nearest(grant.device, card_map.names))
    cure = (
        "; ".join(broken)
        or why_not_on_platform(grant.device, platform)
        or (f"The nearest valid names are: {close}." if close else "This host has no CDI devices; see `gpugate list`.")
    )
    subject = "gpugate_pool cannot have" if grant.repo == POOL else f"Repo {grant.repo} cannot be granted"
    return f"{subject} {grant.device}: no valid spec in /etc/cdi defines it. {cure}"


def _declared(g: Grant) -> DeclaredGrant:
    return DeclaredGrant(g.repo, g.device, g.exclusive, g.until, g.lent_by, g.start)
