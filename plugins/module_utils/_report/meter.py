"""The record of use: whose a card's time is, counting it as it passes, and the files of days and totals."""

from __future__ import annotations

import contextlib
import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from .._access.grants import POOL, Grant, in_force
from .._access.ledger import read_store
from .._base import paths
from .._base.codec import DamagedError, read_document
from .._base.errors import GpugateError
from .._base.files import to_json, write_atomically
from .._cards.catalog import overlap
from .._cards.sample import CardSample, Sample


class User(NamedTuple):
    # None outside the gate.
    repo: str | None
    account: str | None


class Use(NamedTuple):
    held: float = 0
    # Time weighted by load: an hour at 50% is half an hour.
    busy: float = 0
    # The part of `held` in which the load could not be read.
    unknown: float = 0

    def plus(self, other: Use, times: float = 1) -> Use:
        return Use(self.held + other.held * times, self.busy + other.busy * times, self.unknown + other.unknown * times)


def shares(card: CardSample) -> dict[User, Use]:
    """Return what one second of the card adds for each of its users."""
    outsiders = {User(None, process.account) for process in card.load.outsiders}
    held = _held(card) or dict.fromkeys(outsiders, 1 / max(1, len(outsiders)))
    if card.load.percent is None:
        return {user: Use(share, 0, share) for user, share in held.items()}
    at_work = {process.container_id for process in card.load.processes or ()}
    # The driver gives one load for the whole card, so those with a process on it share that evenly.
    workers = outsiders | {User(job.repo, job.account) for job in card.jobs or () if job.id in at_work} or set(held)
    busy = {user: card.load.percent / 100 / len(workers) for user in workers}
    return {user: Use(held.get(user, 0), busy.get(user, 0)) for user in {*held, *busy}}


def _held(card: CardSample) -> dict[User, float]:
    users_of = defaultdict(set)
    for job in card.jobs or ():
        instances = [part for part in job.parts if " " in part]
        for part in instances or [""]:
            users_of[part].add(User(job.repo, job.account))
    held: dict[User, float] = defaultdict(float)
    for part, users in users_of.items():
        for user in users:
            held[user] += (1 / max(1, card.mig_instances) if part else 1) / len(users)
    return {user: share / max(1, sum(held.values())) for user, share in held.items()}


def idle_reservations(grants: Sequence[Grant], sample: Sample, now: datetime) -> Mapping[tuple[str, str], bool]:
    """Return each reservation on which nothing is at work, by repo and device, with whether a container holds it."""
    idle = {}
    for grant in (grant for grant in in_force(grants, now) if grant.exclusive and grant.repo != POOL):
        cards = list(filter(None, map(sample.card, grant.cards)))
        held = [card for card in cards if card.jobs is None or any(overlap(j.parts, grant.cards) for j in card.jobs)]
        if cards and all(card.jobs and card.load.percent == 0 for card in held):
            idle[grant.key] = bool(held)
    return idle


DAYS_FORMAT = 1
# Counted in files and not by the calendar, so that a clock that jumps ahead erases nothing.
DAYS_KEPT = 400
HOUR, DAY = 3600, 86400
_CURE = "Restore it, or remove it and do without that day."


class Entry(NamedTuple):
    # Its start, in seconds since 1970.
    hour: int
    card: str
    repo: str | None
    account: str | None


def day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(moment))


def day_files() -> list[Path]:
    return sorted(paths.usage_dir().glob("[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9].json"))


def add_to_day(day: str, use: Mapping[Entry, Use]) -> None:
    """The warden is the only writer. The file is replaced whole, so a crash leaves the old one or the new."""
    file = paths.usage_dir() / f"{day}.json"
    try:
        rows = dict(_read_day(file))
    except DamagedError:
        # Kept for whoever wants to mend it. Today's counting must go on.
        file.rename(file.with_suffix(".damaged"))
        rows = {}
    for entry, more in use.items():
        rows[entry] = rows.get(entry, Use()).plus(more)
    lines = [[*entry, *(round(seconds, 2) for seconds in amounts)] for entry, amounts in rows.items()]
    is_new = not file.exists()
    write_atomically(file, _as_text(lines))
    for old in day_files()[:-DAYS_KEPT] if is_new else ():
        old.unlink()


def read_use(since: float, until: float, problems: list[str]) -> Iterator[tuple[Entry, Use]]:
    """Yield the hours that overlap the span. A file that cannot be read adds to `problems`, and hides no other."""
    first, last = day_of(since), day_of(until)
    for file in (file for file in day_files() if first <= file.stem <= last):
        try:
            yield from (row for row in _read_day(file) if since - HOUR < row[0].hour < until)
        except DamagedError as error:
            problems.append(str(error))


def held_hours(since: float) -> dict[str, float]:
    """Return the card-hours that each repo has held since then."""
    hours: dict[str, float] = {}
    for entry, use in read_use(since, time.time(), []):
        if entry.repo:
            hours[entry.repo] = hours.get(entry.repo, 0) + use.held / HOUR
    return hours


def _as_text(rows: list[list[Any]]) -> str:
    columns = [*Entry._fields, *(f"{name}_seconds" for name in Use._fields)]
    return json.dumps({"format": DAYS_FORMAT, "columns": columns, "rows": rows}, separators=(",", ":")) + "\n"


def _read_day(file: Path) -> list[tuple[Entry, Use]]:
    document = read_document(file, DAYS_FORMAT, _CURE) or {"rows": []}
    try:
        return [
            (Entry(int(hour), card, repo, account), Use(float(held), float(busy), float(unknown)))
            for hour, card, repo, account, held, busy, unknown in document["rows"]
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError(file, f"is unreadable ({type(error).__name__}: {error}). {_CURE}") from error


_TOTALS_FORMAT = 1
_TOTALS_CURE = "Remove it, and the warden counts from zero."


class Idle(NamedTuple):
    # In seconds since 1970.
    since: int
    is_held: bool


@dataclass(frozen=True)
class Totals:
    # By card and repo.
    seconds: dict[tuple[str, str | None], Use] = field(default_factory=dict)
    # By repo and device.
    idle: dict[tuple[str, str], Idle] = field(default_factory=dict)


def totals_file() -> Path:
    return paths.usage_dir() / "totals.json"


def read_totals() -> Totals:
    document = read_document(totals_file(), _TOTALS_FORMAT, _TOTALS_CURE) or {"seconds": [], "idle": []}
    try:
        return Totals(
            {(card, repo): Use(*map(float, amounts)) for card, repo, *amounts in document["seconds"]},
            {(repo, device): Idle(int(since), bool(is_held)) for repo, device, since, is_held in document["idle"]},
        )
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError(totals_file(), f"is unreadable ({type(error).__name__}: {error}). {_TOTALS_CURE}") from error


def write_totals(totals: Totals) -> None:
    seconds = [[*key, *use] for key, use in totals.seconds.items()]
    idle = [[*key, *each] for key, each in totals.idle.items()]
    write_atomically(totals_file(), to_json({"format": _TOTALS_FORMAT, "seconds": seconds, "idle": idle}))


# The most that a crash loses.
SAVE_SECONDS = 10.0
# A longer step means that the warden was held up, and nobody knows what ran meanwhile.
_LONGEST_STEP = 120.0


class Meter:
    def __init__(self) -> None:
        self._last: tuple[float, Sample] | None = None
        self._saved_at = 0.0
        # What is not on the disk yet, as while that is full.
        self._days: dict[str, dict[Entry, Use]] = defaultdict(lambda: defaultdict(Use))
        self._totals: dict[tuple[str, str | None], Use] = defaultdict(Use)

    def count(self, sample: Sample, uptime: float, now: datetime) -> None:
        """Add the time since the last call, as the cards were then. The time of day only says which hour gets it."""
        (then, before), self._last = self._last or (uptime, sample), (uptime, sample)
        seconds, hour = min(uptime - then, _LONGEST_STEP), int(now.timestamp()) // HOUR * HOUR
        for card in before.cards if seconds else ():
            for user, use in shares(card).items():
                day, entry, key = self._days[day_of(hour)], Entry(hour, card.id, *user), (card.id, user.repo)
                day[entry], self._totals[key] = day[entry].plus(use, seconds), self._totals[key].plus(use, seconds)

    def is_due(self, uptime: float) -> bool:
        # Saving would make a folder that is missing, and `cp -a` would put the copy that is being restored inside it.
        return uptime >= self._saved_at + SAVE_SECONDS and paths.STATE_DIR.exists()

    def save(self, sample: Sample, uptime: float, now: datetime) -> None:
        self._saved_at = uptime
        for day in list(self._days):
            add_to_day(day, self._days[day])
            del self._days[day]
        try:
            stored: Totals | None = read_totals()
        except DamagedError:
            stored = None
        old = stored or Totals()
        seconds = {**old.seconds, **{key: old.seconds.get(key, Use()).plus(use) for key, use in self._totals.items()}}
        new = Totals(seconds, _idle(old.idle, sample, now))
        if new != stored:
            write_totals(new)
        self._totals.clear()


def _idle(before: dict[tuple[str, str], Idle], sample: Sample, now: datetime) -> dict[tuple[str, str], Idle]:
    # Neither a store that is damaged nor a driver that is late at boot says that a card was busy.
    with contextlib.suppress(GpugateError):
        if sample.cards and all(card.jobs is not None for card in sample.cards):
            idle = idle_reservations(read_store(paths.GRANTS).grants, sample, now)
            since = {key: each.since for key, each in before.items()}
            return {key: Idle(since.get(key, int(now.timestamp())), is_held) for key, is_held in idle.items()}
    return before
