"""Loans of reserved cards: which may be made, and when a card that is on its way may pass to the other repo."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from .._cdi.cards import CardMap, Cards, beyond, overlap
from .grant import ACTIVE, ARRIVING, BOOKED, EXPIRED, RETURNING, Grant
from .lending import is_out
from .states import cards_of, in_force, settle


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
        if overlap(first.cards, second.cards) and (clash := double_booking(first, second, now)):
            yield clash


def double_booking(first: Grant, second: Grant, now: datetime) -> str | None:
    """Judge two loans of one card."""
    starts = (max(loan.start or now, now) for loan in (first, second))
    if first.repo == second.repo or max(starts) >= min(first.until or now, second.until or now):
        return None
    return (
        f"The loans of {first.device} to repo {first.repo} and of {second.device} to repo {second.repo} overlap in "
        "time. Give the later one a `from` that is no earlier than the other's `until`."
    )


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
