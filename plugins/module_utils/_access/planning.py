"""From the grants that stand and the grants that are wanted to the next ones, or to the reasons against them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from .._base.cdi_names import nearest, why_not_on_platform
from .._base.errors import GpugateError
from .._cards.catalog import CardMap, Cards, SpecProblem, beyond, overlap
from .._declare.grants import EVERY_CARD, POOL, double_booking
from .grants import BOOKED, EXPIRED, Grant, cards_of, in_force, settle, whole


def plan_grants(
    recorded: Sequence[Grant], wanted: Sequence[Grant], card_map: CardMap, now: datetime, accept_moved: bool = False
) -> tuple[Grant, ...]:
    """Every wanted name must be recorded already, defined, or past its end: see `undefined_names`."""
    before, wishes = ([whole(grant) for grant in each if not grant.lent_by] for each in (recorded, wanted))
    own, new = _own_grants(before, wishes, card_map, now, accept_moved)
    standing = in_force(own, now)
    for grant in standing:
        if grant.lend_idle and len(grant.cards) > 1 and grant.key not in {g.key for g in before if g.lend_idle}:
            raise GpugateError(
                f"Repo {grant.owner}'s grant of {grant.device} has `lend_idle`, and reaches {len(grant.cards)} cards. "
                "Cards are lent one by one, so put `lend_idle` on a grant of each."
            )
    if conflicts := list(_pool_conflicts(standing, new, card_map)):
        raise GpugateError(" ".join(conflicts))
    if conflicts := list(_conflicts(standing, new, card_map)):
        raise GpugateError(" ".join([*conflicts, "Remove one grant, or drop `exclusive`."]))
    loans = _loans(recorded, wanted, [g for g in standing if g.exclusive], card_map, now, accept_moved)
    if conflicts := list(_loan_conflicts(loans, standing, card_map, now)):
        raise GpugateError(" ".join(conflicts))
    earlier, grants = in_force(settle(recorded, card_map, now), now), settle([*own, *loans], card_map, now)
    return settle([g if g.lent_by else _awaiting(g, earlier) for g in grants], card_map, now)


def plan_drains(
    names: Sequence[str],
    recorded: Mapping[str, Cards],
    granted: Mapping[str, Cards],
    card_map: CardMap,
    warnings: list[str],
) -> dict[str, Cards]:
    """A drained card stays drained when its index passes to another, as happens when a sick one drops out."""
    drained = {}
    for name in names:
        if name != EVERY_CARD and not (name in card_map.names or name in recorded or name in granted):
            raise GpugateError(
                f"gpugate_drain names {name}, which no valid spec in /etc/cdi defines. "
                f"The nearest valid names are: {', '.join(nearest(name, card_map.names)) or 'none'}."
            )
        before = frozenset(map(card_map.best_name, recorded.get(name, ())))
        now = card_map.of_name(name) if name in card_map.names else granted.get(name, frozenset())
        drained[name] = before | now
        if now and before - now:
            warnings.append(
                f"gpugate_drain: {name} has reached other cards since it was drained, so "
                f"{', '.join(sorted(drained[name]))} are all drained. To drain one alone, give its UUID name."
            )
    return drained


def undefined_names(
    recorded: Sequence[Grant], wanted: Sequence[Grant], card_map: CardMap, now: datetime
) -> list[Grant]:
    """Return the new grants that no spec defines. A standing grant outlives its device."""
    standing = {grant.key for grant in recorded if not grant.has_ended(now)}
    return [g for g in wanted if not (g.device in card_map.names or g.key in standing or g.has_ended(now))]


def explain_undefined(grant: Grant, card_map: CardMap, problems: Sequence[SpecProblem], platform: str) -> str:
    broken = [f"{problem.file}: {problem.reason}" for problem in problems if grant.device in problem.names]
    close = ", ".join(nearest(grant.device, card_map.names))
    cure = (
        "; ".join(broken)
        or why_not_on_platform(grant.device, platform)
        or (f"The nearest valid names are: {close}." if close else "This host has no CDI devices; see `gpugate list`.")
    )
    subject = "gpugate_pool cannot have" if grant.owner == POOL else f"Repo {grant.owner} cannot be granted"
    return f"{subject} {grant.device}: no valid spec in /etc/cdi defines it. {cure}"


def shared_reservations(grants: Sequence[Grant], card_map: CardMap, now: datetime) -> list[str]:
    """Name the reservations that stand, though another repo has their memory, as after a card was divided anew."""
    return [
        f"{conflict} Remove one grant, or drop `exclusive`."
        for first, second in _rivals([grant for grant in in_force(grants, now) if not grant.lent_by])
        if (conflict := _memory_conflict(first, second, card_map))
    ]


def _own_grants(
    recorded: Sequence[Grant], wanted: Sequence[Grant], card_map: CardMap, now: datetime, accept_moved: bool
) -> tuple[list[Grant], list[Grant]]:
    """Return the grants as if nothing were lent, and those of them that ask for something new."""
    ends = {grant.key: grant.until for grant in wanted}
    # A loan that has ended comes back only with another end, and then as a new grant.
    kept = [g for g in recorded if g.key in ends and not (g.has_ended(now) and g.until != ends[g.key])]
    standing = {grant.key: grant for grant in settle(kept, card_map, now)}

    grants, new = [], []
    for wish in wanted:
        old = standing.get(wish.key)
        grant = replace(old, exclusive=wish.exclusive, until=wish.until, lend_idle=wish.lend_idle) if old else wish
        moved = accept_moved and beyond(card_map.reached_now(grant.device), grant.cards)
        if (old is None or moved) and grant.device in card_map.names:
            grant = replace(grant, cards=card_map.of_name(grant.device))
        if not grant.has_ended(now) and (old is None or moved or grant.exclusive > old.exclusive):
            new.append(grant)
        grants.append(grant)
    return grants, new


def _awaiting(grant: Grant, earlier: Sequence[Grant]) -> Grant:
    """A grant waits for each card that its owner did not have, or did not have alone."""
    own = [each for each in earlier if each.owner == grant.owner]
    had = {card for each in own for card in each.cards - (frozenset() if each.shared_before else each.on_its_way)}
    had_alone = {card for each in own if each.exclusive for card in each.cards - each.on_its_way}
    awaits = frozenset(beyond(grant.cards, had_alone if grant.exclusive else had))
    return replace(grant, awaits=awaits, shared_before=bool(awaits) and not beyond(grant.cards, had))


def _conflicts(grants: Sequence[Grant], new: Sequence[Grant], card_map: CardMap) -> Iterator[str]:
    """Only what is `new` can conflict: hardware that moves under standing grants must not stop a run."""
    keys = {grant.key for grant in new}
    for first, second in _rivals(grants):
        if keys.isdisjoint((first.key, second.key)):
            continue
        if shared := overlap(first.cards, second.cards):
            yield f"{_both(first, second)} both reach card {', '.join(shared)}."
        elif conflict := _memory_conflict(first, second, card_map):
            yield conflict


def _rivals(grants: Sequence[Grant]) -> Iterator[tuple[Grant, Grant]]:
    """Pair each reservation with each grant of another repo."""
    pairs = itertools.combinations(sorted(grants, key=lambda g: (not g.exclusive, g.key)), 2)
    return ((first, second) for first, second in pairs if first.exclusive and first.owner != second.owner)


def _memory_conflict(first: Grant, second: Grant, card_map: CardMap) -> str | None:
    if second.cards & (card_map.sharing_memory(first.cards) - first.cards):
        return f"{_both(first, second)} reach compute instances of one GPU instance, which share its memory."
    return None


def _both(first: Grant, second: Grant) -> str:
    return f"Repo {first.owner}'s exclusive grant of {first.device} and repo {second.owner}'s grant of {second.device}"


def _pool_conflicts(grants: Sequence[Grant], new: Sequence[Grant], card_map: CardMap) -> Iterator[str]:
    """Only the host can tell that each of the pool's names is one card, which nothing else reaches."""
    for grant in new:
        if grant.owner == POOL and len(grant.cards) > 1:
            yield f"gpugate_pool: {grant.device} reaches {len(grant.cards)} cards. List each under a name of its own."
    for first, second in itertools.combinations(sorted(grants, key=lambda grant: grant.owner != POOL), 2):
        if first.owner != POOL:
            break
        if not ((first in new or second in new) and overlap(card_map.sharing_memory(first.cards), second.cards)):
            continue
        if second.owner == POOL:
            yield f"gpugate_pool: {first.device} and {second.device} share a card or its memory. Keep one."
        else:
            yield (
                f"{first.device} is in gpugate_pool, and repo {second.owner}'s grant of {second.device} reaches the "
                "same card. Take the card out of one of the two."
            )


def _loans(
    recorded: Sequence[Grant],
    wanted: Sequence[Grant],
    reservations: Sequence[Grant],
    card_map: CardMap,
    now: datetime,
    accept_moved: bool,
) -> list[Grant]:
    """Return the wanted loans, and those that are called back early: their cards have yet to reach the owner."""
    before, wishes = {loan.key: loan for loan in recorded if loan.lent_by}, [wish for wish in wanted if wish.lent_by]
    olds = [before.pop(wish.key, None) for wish in wishes]
    loans = []
    for wish, old in sorted(zip(wishes, olds), key=lambda pair: pair[0].key):
        # A loan whose `from` was edited is still that loan.
        edited = [key for key, loan in before.items() if key[:2] == wish.key[:2] and loan.state != EXPIRED]
        loans.append(_planned_loan(wish, old or (before.pop(edited[0]) if edited else None), card_map, accept_moved))
    called_back = (
        replace(loan, until=min(loan.until or now, now), is_called_back=True)
        for loan in before.values()
        if loan.is_out and overlap(loan.cards, cards_of(loan.lent_by, reservations))
    )
    return [*loans, *called_back]


def _planned_loan(wish: Grant, old: Grant | None, card_map: CardMap, accept_moved: bool) -> Grant:
    named = card_map.of_name(wish.device) if wish.device in card_map.names else frozenset()
    if old is None or (old.state == EXPIRED and old.until != wish.until):
        return replace(wish, cards=named, state=BOOKED)
    if accept_moved and old.state != EXPIRED and beyond(card_map.reached_now(wish.device), old.cards):
        return replace(wish, cards=named, state=BOOKED)
    return replace(wish, cards=frozenset(map(card_map.best_name, old.cards)), state=old.state, reason=old.reason)


def _loan_conflicts(loans: Sequence[Grant], others: Sequence[Grant], card_map: CardMap, now: datetime) -> Iterator[str]:
    """`others` are the grants in force that are no such loans."""
    standing = [loan for loan in loans if loan.cards and not loan.has_ended(now)]
    for loan in standing:
        lasting = [grant for grant in others if grant.exclusive and _outlasts(grant, loan)]
        if beyond(loan.cards, cards_of(loan.lent_by, lasting)):
            yield (
                f"Repo {loan.lent_by} cannot lend {loan.device} to repo {loan.owner}, since it has not reserved that "
                "card for the whole loan. Give it a grant of the card with `exclusive: true`, or remove the loan."
            )
        siblings = card_map.sharing_memory(loan.cards) - loan.cards
        for grant in (grant for grant in others if grant.owner != loan.owner and grant.cards & siblings):
            if beyond(grant.cards & siblings, cards_of(loan.owner, standing)):
                other = f"{grant.device} of repo {grant.owner}"
                yield f"{loan.device} shares its memory with {other}. Lend both or neither."
    for first, second in itertools.combinations(standing, 2):
        if overlap(first.cards, second.cards) and (clash := double_booking(first, second, now)):
            yield clash


def _outlasts(reservation: Grant, loan: Grant) -> bool:
    return reservation.until is None or (loan.until is not None and reservation.until >= loan.until)
