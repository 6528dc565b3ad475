"""One turn of the warden over the pool: from the book and what is seen now to the next book. It touches nothing.

A claim gives up its cards only when nothing runs on them, and nothing can start on them unless the warden starts it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum

from ..._cards.catalog import beyond, overlap
from ..audit import container_entry
from ..grants import Grant
from ..holders import Holder
from .claims import ENDED, LONGEST_QUEUE, RUNNING, STARTING, WAITING, Book, Claim
from .overview import none_free
from .standing import standing_claims, unrecorded_claims
from .terms import Pool, Terms
from .turns import card_seconds, endings, faded, next_turns, with_idleness

_RETRY = timedelta(seconds=30)
_ASK_AGAIN = timedelta(seconds=2)
_LEFT_TO_KEEP = 100


class Seen(Enum):
    RUNS = "it has processes"
    RESTARTS = "it has none, and its engine is to restart it"
    DOWN = "its restart policy wants it to run, and its engine is not trying"
    STOPPED = "it has ended"
    GONE = "it was removed"
    UNKNOWN = "its engine's files cannot be read"


@dataclass(frozen=True)
class Sight:
    seen: Seen
    # When the engine last started it.
    last_start: str = ""
    container: str = ""


class Result(Enum):
    """Of an errand to the engine."""

    STARTED = "the container has been started"
    CANCELLED = "it has not, and no start is under way"
    FAILED = "its start failed, and would fail again"
    PUT_OFF = "its start failed for a cause that may pass"
    UNANSWERED = "the engine may or may not have acted"


@dataclass(frozen=True)
class Report:
    id: str
    result: Result
    error: str = ""


class Desk:
    """Makes the next book out of one, keeping the audit entries and the repos' use in step."""

    def __init__(self, book: Book, pool: Pool, account: str, now: datetime) -> None:
        self._book, self._pool, self._account, self._now = book, pool, account, now
        self.claims = {claim.id: claim for claim in book.claims}

    @property
    def book(self) -> Book:
        return replace(self._book, claims=tuple(self.claims.values()))

    def put(self, claim: Claim) -> None:
        self.claims[claim.id] = claim

    def follow(self, claim: Claim, sight: Sight, stands: bool) -> None:
        """For a claim with no errand under way."""
        seen = sight.seen
        if seen is Seen.GONE:
            self.end(claim, "the container was removed", is_gone=True)
        elif not claim.holds or seen is Seen.UNKNOWN:
            return
        elif claim.state == STARTING and sight.last_start == claim.last_start:
            # The time that a reboot or a dead warden has cost is not the job's.
            self.put(replace(claim, since=self._now) if claim.has_yet_to_run and seen is not Seen.RUNS else claim)
        elif seen in (Seen.RUNS, Seen.RESTARTS):
            self.put(replace(_running(claim), container=sight.container))
        elif seen is Seen.STOPPED or claim.ending:
            self.end(claim, "the container ended")
        else:
            claim = replace(claim, state=STARTING, last_start=sight.last_start, resumes=True, restart=None)
            self.put(claim) if stands else self._requeue(claim, "the claim no longer stands")

    def hear(self, claim: Claim, report: Report, sight: Sight) -> None:
        result, rested = report.result, replace(claim, error=report.error, retry_at=self._now + _RETRY)
        if claim.state == ENDED:
            self.put(rested)
        elif result is Result.UNANSWERED:
            self.put(replace(rested, retry_at=self._now + _ASK_AGAIN))
        elif result is Result.STARTED or sight.seen in (Seen.RUNS, Seen.RESTARTS):
            self.put(_running(claim))
        elif result is Result.FAILED or claim.ending or not (claim.queues or claim.resumes):
            self.end(claim, f"its start failed: {report.error}")
            self._note_leaving(claim, f"its start failed: {report.error}")
        elif result is Result.CANCELLED:
            self._requeue(claim, report.error)
        elif claim.resumes:
            self.put(rested)
        else:
            self._requeue(rested, f"its start failed: {report.error}")

    def join(self, claim: Claim) -> None:
        self.put(claim)
        self._book = replace(self._book, left={key: why for key, why in self._book.left.items() if key != claim.id})

    def give(self, claim: Claim, devices: tuple[str, ...]) -> None:
        cards = frozenset().union(*(self._pool.devices[device] for device in devices))
        given = replace(claim, state=STARTING, devices=devices, cards=cards, passed=0)
        self.put(replace(given, since=self._now, max_seconds=self._pool.terms.max_seconds))
        self.log("claim", self.claims[claim.id], "", claim.account)

    def end(self, claim: Claim, reason: str, is_gone: bool = False) -> None:
        if claim.state != ENDED:
            self._release(claim, claim.ending or reason)
        if claim.state == WAITING:
            self._note_leaving(claim, reason)
        if claim.wish.removes and not is_gone:
            self.put(Claim(claim.repo, claim.id, claim.container, claim.name, ENDED))
        else:
            del self.claims[claim.id]

    def log(self, event: str, claim: Claim, reason: str, account: str = "") -> None:
        subject = {"repo": claim.repo, "container": claim.container, "id": claim.id, "cards": sorted(claim.cards)}
        devices = list(claim.devices) or [claim.wish.as_typed]
        entry = container_entry(event, {**subject, "devices": devices}, reason, account or self._account, self._now)
        self._book = replace(self._book, unlogged=(*self._book.unlogged, entry))

    def _note_leaving(self, claim: Claim, reason: str) -> None:
        latest = [*self._book.left.items(), (claim.id, reason)][-_LEFT_TO_KEEP:]
        self._book = replace(self._book, left=dict(latest))

    def _requeue(self, claim: Claim, reason: str) -> None:
        """It keeps its place, which is ahead of all that were made after it."""
        self._release(claim, reason)
        waiting = replace(claim, state=WAITING, queues=True, resumes=False, restart=None)
        self.put(replace(waiting, devices=(), cards=frozenset(), since=None, max_seconds=None, idle_since=None))

    def _release(self, claim: Claim, reason: str) -> None:
        self.log("release" if claim.holds else "dequeue", claim, reason)
        if claim.holds:
            used = faded(self._book, self._now)
            used[claim.repo] = used.get(claim.repo, 0) + card_seconds(claim, self._now)
            self._book = replace(self._book, used=used, used_at=self._now)


def _running(claim: Claim) -> Claim:
    return replace(claim, state=RUNNING, restart=None, resumes=False, retry_at=None, error="")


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
