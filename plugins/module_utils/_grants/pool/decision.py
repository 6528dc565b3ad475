"""One turn of the warden over the pool: from the book and what is seen now to the next book. It touches nothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from ..._cdi.cards import beyond, overlap
from ..grant import Grant
from ..holders import Holder
from .claims import ENDED, LONGEST_QUEUE, RUNNING, STARTING, WAITING, Book, Claim
from .life import Desk, Report, Seen, Sight
from .limits import endings, with_idleness
from .overview import none_free
from .standing import standing_claims, unrecorded_claims
from .terms import Pool, Terms
from .turns import next_turns


@dataclass(frozen=True)
class Conditions:
    """What the sampler and the records of health say of the pool's cards."""

    # Why each of these names takes no new work.
    unusable: Mapping[str, str] = field(default_factory=dict)
    idle_cards: frozenset[str] = frozenset()
    # Whether the sample is new enough to give a card away, or to take one back.
    is_fresh: bool = field(default=True, compare=False)


@dataclass(frozen=True)
class Facts:
    grants: Sequence[Grant]
    terms: Terms
    holders: Sequence[Holder]
    conditions: Conditions
    # Of each container that holds cards or has gone.
    sights: Mapping[str, Sight]
    # The containers for which an errand is under way, and what came of those that are done.
    busy: Collection[str]
    reports: Sequence[Report]
    account: str
    now: datetime


@dataclass(frozen=True)
class Leave:
    """A member has stopped a container that is not running."""

    id: str
    account: str


@dataclass(frozen=True)
class Decision:
    book: Book
    # The containers that are to be stopped and were not before, each with the reason.
    endings: Mapping[str, str] = field(default_factory=dict)
    # Why the start that was asked for is refused.
    refusal: str | None = None
    # More would have been done, on a fresher sample. Whatever was asked for has to be asked again.
    wants_sample: bool = False


def decide(book: Book, facts: Facts, request: Claim | Leave | None = None) -> Decision:
    pool, now = Pool.of(facts.terms, facts.grants, facts.now), facts.now
    desk = _up_to_date(book, pool, facts)
    before, refusal = desk.book, None
    if isinstance(request, Leave):
        _leave(desk, request, facts)
    elif request:
        refusal = _join(desk, request, pool, facts)
    # One that does not queue is in the book for this turn alone, unless it starts.
    newcomer = request if isinstance(request, Claim) and desk.claims.get(request.id) is request else None

    turns = next_turns(desk.book, pool, now)
    is_unsure = turns.starts or (newcomer and before.unusable) or _is_taking_back(desk.book, pool, facts)
    if is_unsure and not facts.conditions.is_fresh:
        return Decision(before, wants_sample=True)
    for container_id, count in turns.passes.items():
        desk.put(replace(desk.claims[container_id], passed=desk.claims[container_id].passed + count))
    for container_id, devices in turns.starts.items():
        desk.give(desk.claims[container_id], devices)
    if newcomer and newcomer.id in turns.reasons:
        if newcomer.queues:
            desk.log("queue", newcomer, turns.reasons[newcomer.id], newcomer.account)
        else:
            del desk.claims[newcomer.id]
            refusal = none_free(newcomer, turns.reasons[newcomer.id], desk.book, pool)

    reasons = endings(desk.book, pool, standing(desk.book, facts), now)
    for container_id, reason in reasons.items():
        desk.put(replace(desk.claims[container_id], ending=reason))
    return Decision(desk.book, reasons, refusal)


def standing(book: Book, facts: Facts) -> Collection[str]:
    return standing_claims(book.holding, facts.terms, facts.grants, facts.now)


def obstacle(claim: Claim, book: Book, facts: Facts) -> str | None:
    """Say why a container may not start on the cards that it has claimed."""
    if claim.ending:
        return f"it is being stopped: {claim.ending}"
    if claim.id not in standing(book, facts):
        return "its cards have left the pool, or its repo's share has shrunk"
    pool = Pool.of(facts.terms, facts.grants, facts.now)
    out = (name for name, cards in pool.devices.items() if name in book.unusable and overlap(cards, claim.cards))
    return next((f"{name} {book.unusable[name].rstrip('.')}" for name in out), None)


def _up_to_date(book: Book, pool: Pool, facts: Facts) -> Desk:
    found = unrecorded_claims(book.claims, facts.holders, pool)
    unusable = {**_held_without_a_claim([*book.holding, *found], pool, facts), **facts.conditions.unusable}
    desk = Desk(replace(book, unusable=unusable), pool, facts.account, facts.now)
    for report in facts.reports:
        if report.id in desk.claims:
            desk.hear(desk.claims[report.id], report, facts.sights.get(report.id, Sight(Seen.UNKNOWN)))
    stands = standing(desk.book, facts)
    for container_id, sight in facts.sights.items():
        if container_id in desk.claims and container_id not in facts.busy:
            desk.follow(desk.claims[container_id], sight, container_id in stands)
    for claim in found:
        desk.give(claim, claim.devices)
        desk.put(replace(desk.claims[claim.id], state=RUNNING))
    idle_cards = facts.conditions.idle_cards if facts.terms.idle_seconds else ()
    for claim in desk.book.holding:
        desk.put(with_idleness(claim, idle_cards, facts.now))
    return desk


def _held_without_a_claim(claims: Sequence[Claim], pool: Pool, facts: Facts) -> dict[str, str]:
    claimed = {claim.id: claim.cards for claim in claims}
    return {
        device: f"is held by container {holder.container} of repo {holder.repo}, which has no claim on it"
        for holder in facts.holders
        for device, cards in pool.devices.items()
        if overlap(cards, beyond(holder.cards, claimed.get(holder.id, ())))
    }


def _is_taking_back(book: Book, pool: Pool, facts: Facts) -> bool:
    awake = replace(pool, terms=replace(pool.terms, idle_seconds=None))
    stands = standing(book, facts)
    return len(endings(book, pool, stands, facts.now)) > len(endings(book, awake, stands, facts.now))


def _has_processes(claim: Claim, facts: Facts) -> bool:
    return claim.id in facts.sights and facts.sights[claim.id].seen in (Seen.RUNS, Seen.RESTARTS, Seen.UNKNOWN)


def _leave(desk: Desk, leave: Leave, facts: Facts) -> None:
    claim = desk.claims.get(leave.id)
    if claim and claim.state in (WAITING, STARTING) and not (claim.id in facts.busy or _has_processes(claim, facts)):
        desk.end(claim, f"{leave.account} stopped it before its turn")


def _join(desk: Desk, asked: Claim, pool: Pool, facts: Facts) -> str | None:
    """Return a refusal, or None."""
    claim = desk.claims.get(asked.id)
    if claim and claim.state == ENDED:
        return "this container was made with --rm, and is being removed. Run a new one."
    if claim and (claim.state == WAITING or claim.id in facts.busy):
        return None
    if claim and (claim.state == RUNNING or _has_processes(claim, facts)):
        # A restart keeps the cards, and the time limit runs on.
        if asked.restart is not None:
            if why := obstacle(claim, desk.book, facts):
                return f"this container is not restarted, since {why}. Stop it, and start it again."
            desk.put(replace(claim, state=STARTING, restart=asked.restart, last_start=asked.last_start, retry_at=None))
        return None
    if claim:
        desk.end(claim, "it was started anew", is_gone=True)
    if never := pool.never_meets(asked.repo, asked.wish):
        return f"{asked.wish.as_typed} is refused: {never}"
    if asked.queues and sum(entry.repo == asked.repo for entry in desk.book.waiting) >= LONGEST_QUEUE:
        return f"repo {asked.repo} has {LONGEST_QUEUE} containers in the queue, which is the limit. Try again later."
    desk.join(asked)
    return None
