"""The life of a claim: what becomes of it at each thing that is seen of its container, or that a start leads to.

A claim gives up its cards only when nothing runs on them, and nothing can start on them unless the warden starts it.
An entry leaves the queue only by starting, at somebody's request, or for a fault of its own.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import Enum

from ..audit import CLAIM, DEQUEUE, RELEASE, container_entry
from .claims import ENDED, RUNNING, STARTING, WAITING, Book, Claim, given
from .limits import add_use, faded
from .offer import Pool

_RETRY = timedelta(seconds=30)
_ASK_AGAIN = timedelta(seconds=2)
_LEFT_TO_KEEP = 100
# The reason for a release that `gpugate why` does not take for a start that failed.
HAS_RUN = "the container ended"
WAS_REMOVED = "the container was removed"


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
    # Whether its own name resolves. If not, no start of it is under way.
    is_published: bool = False


class Result(Enum):
    """Of an errand to the engine."""

    STARTED = "the container has been started"
    CANCELLED = "it has not, and no start is under way"
    FAILED = "its start failed, for a fault of the container's own"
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
        self._book, self._pool, self._account, self._now = book, replace(pool, traits=book.traits), account, now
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
            self.end(claim, WAS_REMOVED, is_gone=True)
        elif not claim.holds or seen is Seen.UNKNOWN:
            return
        elif claim.state == STARTING and sight.last_start == claim.last_start:
            if claim.has_yet_to_run and not (sight.is_published or seen is Seen.RUNS):
                self._requeue(claim, "its start was interrupted")
                return
            # The time that a dead warden has cost is not the job's.
            self.put(replace(claim, since=self._now) if claim.has_yet_to_run and seen is not Seen.RUNS else claim)
        elif seen in (Seen.RUNS, Seen.RESTARTS):
            self.put(replace(_running(claim), container=sight.container))
        elif claim.returns or (claim.wish.preemptible and not (stands or claim.ending)):
            self._requeue(replace(claim, last_start=sight.last_start), claim.ending or "its card was taken back")
        elif seen is Seen.STOPPED or claim.ending:
            self.end(_running(claim), HAS_RUN)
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
        elif claim.returns and result is not Result.FAILED:
            self._requeue(claim, claim.ending)
        elif result is Result.FAILED or claim.ending or not (claim.queues or claim.resumes):
            self.end(claim, f"its start failed: {report.error}")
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
        self.put(given(claim, devices, self._pool, self._now))
        self.log(CLAIM, self.claims[claim.id], "", claim.account)

    def end(self, claim: Claim, reason: str, account: str = "", is_gone: bool = False) -> None:
        if claim.state != ENDED:
            self._release(claim, claim.ending or reason, account)
        if claim.state in (WAITING, STARTING):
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
        waiting = replace(claim, state=WAITING, queues=True, resumes=False, restart=None, ending="", returns=False)
        # The time for which it has run is no part of its wait.
        asked_at = self._now if claim.holds and not claim.has_yet_to_run else claim.asked_at
        waiting = replace(waiting, asked_at=asked_at, fraction=1.0, over_since=None)
        self.put(replace(waiting, devices=(), cards=frozenset(), since=None, max_seconds=None, idle_since=None))

    def _release(self, claim: Claim, reason: str, account: str = "") -> None:
        self.log(RELEASE if claim.holds else DEQUEUE, claim, reason, account)
        if claim.holds:
            used = faded(self._book, self._now)
            add_use(used, claim, self._now)
            self._book = replace(self._book, used=used, used_at=self._now)


def _running(claim: Claim) -> Claim:
    return replace(claim, state=RUNNING, restart=None, resumes=False, retry_at=None, error="")
