"""From the grants that stand and the grants that are wanted to the next state, or to the reasons against it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from .._cdi.cards import CardMap, beyond, overlap
from .._cdi.names import nearest, why_not_on_platform
from .._cdi.specs import SpecProblem
from .._common.errors import GpugateError
from .grant import ARRIVING, POOL, Grant
from .lending import whole
from .loans import loan_conflicts, plan_loans
from .pool.fit import misfits
from .states import cards_of, in_force, settle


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
