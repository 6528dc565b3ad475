"""The pool, and its book of claims: who holds its cards and who waits, in one file that only the warden writes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple, cast

from ..._base.codec import Codec, DamagedError, Sparse
from ..._base.paths import CLAIMS
from ..._base.wishes import Wish, wish_of
from ..._cards.catalog import CardMap, Cards
from .offer import Pool, Traits

WAITING = "waiting"
# It has its cards, and the warden is to start the container, or has asked the engine to.
STARTING = "starting"
RUNNING = "running"
# It has no cards any more, and the warden is to remove the container.
ENDED = "ended"

LONGEST_QUEUE = 1000
ABANDONED = "whoever started it has stopped waiting"

# Times are stored to the second, so a smaller difference between the clocks may be none.
_SMALLEST_STEP_SECONDS = 2
_CURE = (
    "Until it is mended the pool gives out no card, and running jobs go on. "
    "Restore it, or move it aside and start the queued containers again."
)
_wish_of = functools.lru_cache(maxsize=8 * LONGEST_QUEUE)(wish_of)


@dataclass(frozen=True)
class Claim(Sparse):
    repo: str
    id: str
    container: str
    # The container's own CDI name.
    name: str
    state: str = WAITING
    # Who started it, or for whom `by` did. The uid is that of whoever asked.
    account: str = ""
    by: str = ""
    uid: int | None = None
    asked_at: datetime | None = None
    queues: bool = False
    # When the engine last started the container, before the start that this claim is for. So none is made twice.
    last_start: str = ""
    # The query of a `docker restart` that is under way.
    restart: str | None = None
    # Its restart policy, and no member, wants this start.
    resumes: bool = False
    # How many turns have gone to other repos while it was next in its own, and to others of its own repo.
    passed: int = 0
    passed_at_home: int = 0
    # Why it could not start now even with a card, as for a port that is taken. It waits with none.
    hindrance: str = ""
    # After a try that failed.
    retry_at: datetime | None = None
    error: str = ""
    # The rest is set while it holds cards.
    devices: tuple[str, ...] = ()
    cards: Cards = frozenset()
    # How much of each card it has.
    fraction: float = 1.0
    since: datetime | None = None
    # The pool's max_time when it got them.
    max_seconds: int | None = None
    idle_since: datetime | None = None
    # Since when it has used more than its part.
    over_since: datetime | None = None
    # Why the warden stops it, and whether it then queues again.
    ending: str = ""
    returns: bool = False

    def __post_init__(self) -> None:
        if self.state not in (WAITING, STARTING, RUNNING, ENDED) or not (self.wish and self.wish.token):
            raise ValueError(f"the claim of {self} has a state or a name that is not known")

    @functools.cached_property
    def wish(self) -> Wish:
        return cast(Wish, _wish_of(self.name))

    @property
    def person(self) -> str:
        return f"{self.repo}/{self.account}"

    @property
    def size(self) -> float:
        """In cards."""
        return len(self.devices) * self.fraction

    @property
    def holds(self) -> bool:
        return self.state in (STARTING, RUNNING)

    @property
    def has_yet_to_run(self) -> bool:
        return self.state == STARTING and not self.resumes and self.restart is None

    def rests(self, now: datetime) -> bool:
        return self.retry_at is not None and now < self.retry_at

    def __str__(self) -> str:
        return f"container {self.container} of repo {self.repo}"


class Stamp(NamedTuple):
    """Both clocks at one moment. Only the one that counts from the boot never steps."""

    boot: str
    uptime: float
    time: datetime

    def step_since(self, earlier: Stamp) -> timedelta:
        """Return how much of the time of day since then has not passed on a running host."""
        passed = self.uptime - earlier.uptime if self.boot == earlier.boot else self.uptime
        step = int((self.time - earlier.time).total_seconds() - passed)
        return timedelta(seconds=step if abs(step) >= _SMALLEST_STEP_SECONDS else 0)


@dataclass(frozen=True)
class Book:
    # In the order in which they were made.
    claims: tuple[Claim, ...] = ()
    # The card-seconds of the past claims of each repo and each `Claim.person`, as they counted at `used_at`.
    used: Mapping[str, float] = field(default_factory=dict)
    used_at: datetime | None = None
    # Why each of these names of the pool takes no new work.
    unusable: Mapping[str, str] = field(default_factory=dict)
    # What the card behind each name is.
    traits: Mapping[str, Traits] = field(default_factory=dict)
    # Why the jobs of each of these repos get no card for now: its gate or its daemon does not answer.
    silent: Mapping[str, str] = field(default_factory=dict)
    # Why each of the latest to leave the queue without a start did so, by container id. A client may be waiting.
    left: Mapping[str, str] = field(default_factory=dict)
    # Entries for the audit log, until they are there.
    unlogged: tuple[dict[str, Any], ...] = ()
    # The clock by which its times are told.
    clock: Stamp | None = None

    def find(self, repo: str, container_id: str) -> Claim | None:
        return next((claim for claim in self.claims if claim.id == container_id and claim.repo == repo), None)

    @functools.cached_property
    def holding(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.holds]

    @functools.cached_property
    def waiting(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.state == WAITING]


_CODEC = Codec(Book, 2, _CURE, compact=True)


def given(claim: Claim, devices: tuple[str, ...], pool: Pool, now: datetime) -> Claim:
    """Return the entry with these cards."""
    cards = frozenset().union(*(pool.offered[device] for device in devices))
    holding = replace(claim, state=STARTING, devices=devices, cards=cards, fraction=pool.weight(claim.wish, devices[0]))
    return replace(holding, since=now, max_seconds=pool.terms.max_seconds, passed=0, passed_at_home=0, retry_at=None)


def claims_path(ledger_path: Path) -> Path:
    return ledger_path.with_name(CLAIMS.name)


def read_book(path: Path) -> Book:
    return _CODEC.read(path) or Book()


def write_book(path: Path, book: Book) -> None:
    _CODEC.write(path, book)


def holding_claims(path: Path, card_map: CardMap) -> Sequence[Claim] | None:
    """Return None for a damaged book, which must hold up no grant."""
    with contextlib.suppress(DamagedError):
        return by_best_names(read_book(path).holding, card_map)
    return None


def by_best_names(claims: Sequence[Claim], card_map: CardMap) -> tuple[Claim, ...]:
    """A card that was named on weaker evidence gets the name that its grant has got."""
    return tuple(replace(c, cards=frozenset(map(card_map.best_name, c.cards))) if c.cards else c for c in claims)


def by_the_clock(book: Book, clock: Stamp) -> Book:
    """Move the book's times with a step of the clock, so that every length of time stays what it was."""
    step = clock.step_since(book.clock) if book.clock else None
    if not step:
        return book

    def moved(moment: datetime | None) -> datetime | None:
        return moment and moment + step

    claims = (
        replace(
            c,
            since=moved(c.since),
            idle_since=moved(c.idle_since),
            over_since=moved(c.over_since),
            retry_at=moved(c.retry_at),
        )
        for c in book.claims
    )
    return replace(book, claims=tuple(claims), used_at=moved(book.used_at), clock=clock)
