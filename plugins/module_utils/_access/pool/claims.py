"""The book of claims: who holds the pool's cards and who waits for them, in one file that only the warden writes."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from pathlib import Path
from typing import Any, cast

from ..._base.cdi_names import Wish, wish_of
from ..._base.codec import DamagedError, document_text, parse_document
from ..._base.files import write_atomically
from ..._base.times import format_time, read_time

WAITING = "waiting"
# It has its cards, and the warden is to start the container, or has asked the engine to.
STARTING = "starting"
RUNNING = "running"
# It has no cards any more, and the warden is to remove the container.
ENDED = "ended"

LONGEST_QUEUE = 1000

_FORMAT = 1
_CURE = (
    "Until it is mended the pool gives out no card, and running jobs go on. "
    "Restore it, or move it aside and start the queued containers again."
)
_wish_of = functools.lru_cache(maxsize=8 * LONGEST_QUEUE)(wish_of)


@dataclass(frozen=True)
class Claim:
    repo: str
    id: str
    container: str
    # The container's own CDI name.
    name: str
    state: str = WAITING
    account: str = ""
    asked_at: datetime | None = None
    queues: bool = False
    # When the engine last started the container, before the start that this claim is for. So none is made twice.
    last_start: str = ""
    # The query of a `docker restart` that is under way.
    restart: str | None = None
    # Its restart policy, and no member, wants this start.
    resumes: bool = False
    # How many turns have gone to others while it was the first of its repo.
    passed: int = 0
    # After a try that failed.
    retry_at: datetime | None = None
    error: str = ""

    # The rest is set while it holds cards.
    devices: tuple[str, ...] = ()
    cards: frozenset[str] = frozenset()
    since: datetime | None = None
    # The pool's max_time when it got them.
    max_seconds: int | None = None
    idle_since: datetime | None = None
    # Why the warden stops it.
    ending: str = ""

    @property
    def wish(self) -> Wish:
        return cast(Wish, _wish_of(self.name))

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


@dataclass(frozen=True)
class Book:
    # In the order in which they were made.
    claims: tuple[Claim, ...] = ()
    # The card-seconds of each repo's past claims, as they counted at `used_at`.
    used: Mapping[str, float] = field(default_factory=dict)
    used_at: datetime | None = None
    # Why each of these names of the pool takes no new work.
    unusable: Mapping[str, str] = field(default_factory=dict)
    # Why each of the latest to leave the queue without a start did so, by container id. A client may be waiting.
    left: Mapping[str, str] = field(default_factory=dict)
    # Entries for the audit log, until they are there.
    unlogged: tuple[Mapping[str, Any], ...] = ()

    def find(self, repo: str, container_id: str) -> Claim | None:
        return next((claim for claim in self.claims if claim.id == container_id and claim.repo == repo), None)

    @property
    def holding(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.holds]

    @property
    def waiting(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.state == WAITING]


def claims_path(grants_path: Path) -> Path:
    return grants_path.with_name("claims.json")


def read_book(path: Path) -> Book:
    text = document_text(path, _CURE)
    return Book() if text is None else _parsed(path, text)


def write_book(path: Path, book: Book) -> None:
    document = {**vars(book), "format": _FORMAT, "claims": list(map(_to_record, book.claims))}
    # Indenting takes ten times as long, which a long queue would feel at every start.
    write_atomically(path, json.dumps(document, default=_to_json) + "\n")


@functools.lru_cache(maxsize=1)
def _parsed(path: Path, text: str) -> Book:
    document = parse_document(path, text, _FORMAT, _CURE)
    try:
        return Book(
            claims=tuple(map(_from_record, document["claims"])),
            used={str(repo): float(seconds) for repo, seconds in document["used"].items()},
            used_at=None if document["used_at"] is None else read_time(document["used_at"]),
            unusable={str(device): str(reason) for device, reason in document["unusable"].items()},
            left={str(container_id): str(reason) for container_id, reason in document["left"].items()},
            unlogged=tuple(map(dict, document["unlogged"])),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(path, f"is unreadable ({type(error).__name__}: {error}). {_CURE}") from error


_DEFAULTS = {each.name: each.default for each in fields(Claim)}
_READERS: Mapping[str, Any] = {
    **dict.fromkeys(_DEFAULTS, str),
    **dict.fromkeys(("queues", "resumes"), bool),
    **dict.fromkeys(("passed", "max_seconds"), int),
    **dict.fromkeys(("asked_at", "retry_at", "since", "idle_since"), read_time),
    "devices": lambda names: tuple(map(str, names)),
    "cards": lambda cards: frozenset(map(str, cards)),
}


def _to_record(claim: Claim) -> dict[str, Any]:
    return {key: value for key, value in vars(claim).items() if value != _DEFAULTS[key]}


def _to_json(value: datetime | frozenset[str]) -> object:
    return format_time(value) if isinstance(value, datetime) else sorted(value)


def _from_record(record: Mapping[str, Any]) -> Claim:
    claim = Claim(**{key: _READERS[key](value) for key, value in record.items()})
    if claim.state not in (WAITING, STARTING, RUNNING, ENDED) or not (claim.wish and claim.wish.token):
        raise ValueError(f"the claim of {claim} has a state or a name that is not known")
    return claim
