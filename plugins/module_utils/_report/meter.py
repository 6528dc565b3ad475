"""The record of use: whose a card's time is, counting it as it passes, and the files of days and totals."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from .._access.grants import Grant, in_force
from .._access.ledger import read_ledger
from .._base import paths
from .._base.changes import Changes
from .._base.codec import Codec, DamagedError
from .._base.duty import Again
from .._base.errors import GpugateError
from .._base.times import utc_now
from .._cards.catalog import overlap
from .._cards.sample import CardSample, Sample, read_sample, sample_file
from .._declare.grants import POOL

# Counted in files and not by the calendar, so that a clock that jumps ahead erases nothing.
DAYS_KEPT = 400
HOUR, DAY = 3600, 86400
# The most that a crash loses.
SAVE_SECONDS = 10.0
# A longer step means that the warden was held up, and nobody knows what ran meanwhile.
_LONGEST_STEP = 120.0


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
    held: dict[User, float] = defaultdict(float)
    for job in card.jobs or ():
        if job.part_mib and card.memory_mib:
            held[User(job.repo, job.account)] += job.part_mib / card.memory_mib
            continue
        instances = [part for part in job.parts if " " in part]
        for part in instances or [""]:
            users_of[part].add(User(job.repo, job.account))
    for part, users in users_of.items():
        for user in users:
            held[user] += (1 / max(1, card.mig_instances) if part else 1) / len(users)
    return {user: share / max(1, sum(held.values())) for user, share in held.items()}


def idle_reservations(grants: Sequence[Grant], sample: Sample, now: datetime) -> Mapping[tuple[str, str], bool]:
    """Return each reservation on which nothing is at work, by repo and device, with whether a container holds it."""
    idle = {}
    for grant in (grant for grant in in_force(grants, now) if grant.exclusive and grant.owner != POOL):
        cards = list(filter(None, map(sample.card, grant.cards)))
        held = [card for card in cards if card.jobs is None or any(overlap(j.parts, grant.cards) for j in card.jobs)]
        if cards and all(card.jobs and card.is_idle for card in held):
            idle[grant.key[:2]] = bool(held)
    return idle


class Entry(NamedTuple):
    # Its start, in seconds since 1970.
    hour: int
    card: str
    repo: str | None
    account: str | None


_COLUMNS = (*Entry._fields, *(f"{name}_seconds" for name in Use._fields))


@dataclass(frozen=True)
class _Day:
    columns: tuple[str, ...] = _COLUMNS
    # A year has some 100,000, so `_read_day` checks them itself, in a third of the codec's time.
    rows: Any = ()


_DAY_CURE = "Restore it, or remove it and do without that day."
_DAY = Codec(_Day, 1, _DAY_CURE, compact=True)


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
    _DAY.write(file, _Day(rows=lines))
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


def _read_day(file: Path) -> list[tuple[Entry, Use]]:
    try:
        return [
            (Entry(int(hour), card, repo, account), Use(float(held), float(busy), float(unknown)))
            for hour, card, repo, account, held, busy, unknown in (_DAY.read(file) or _Day()).rows
        ]
    except (OverflowError, TypeError, ValueError) as error:
        raise DamagedError(file, f"is unreadable ({error}). {_DAY_CURE}") from error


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


@dataclass(frozen=True)
class _StoredTotals:
    seconds: tuple[tuple[str, str | None, float, float, float], ...] = ()
    idle: tuple[tuple[str, str, int, bool], ...] = ()


_TOTALS = Codec(_StoredTotals, 1, "Remove it, and the warden counts from zero.")


def totals_file() -> Path:
    return paths.usage_dir() / "totals.json"


def read_totals() -> Totals:
    stored = _TOTALS.read(totals_file()) or _StoredTotals()
    return Totals(
        {(card, repo): Use(*amounts) for card, repo, *amounts in stored.seconds},
        {(repo, device): Idle(since, is_held) for repo, device, since, is_held in stored.idle},
    )


def write_totals(totals: Totals) -> None:
    seconds = tuple((*key, *use) for key, use in totals.seconds.items())
    idle = tuple((*key, *each) for key, each in totals.idle.items())
    _TOTALS.write(totals_file(), _StoredTotals(seconds, idle))


class Meter:
    """A duty apart from the sampler, which a slow disk must not hold up."""

    def __init__(self, latest: Callable[[], Sample | None] = read_sample) -> None:
        self._latest = latest
        self._last: tuple[float, Sample] | None = None
        self._saved_at = 0.0
        # When the host booted, by the time of day as it was at the last save.
        self._booted_at: float | None = None
        # What is not on the disk yet, as while that is full.
        self._days: dict[str, dict[Entry, Use]] = defaultdict(lambda: defaultdict(Use))
        self._totals: dict[tuple[str, str | None], Use] = defaultdict(Use)

    def take_turn(self, _changes: Changes) -> Again:
        if sample := self._latest():
            uptime, now = time.monotonic(), utc_now()
            self.count(sample, uptime, now)
            if self.is_due(uptime):
                self.save(sample, uptime, now)
        return Again(SAVE_SECONDS - (time.monotonic() - self._saved_at) % SAVE_SECONDS, files=[sample_file()])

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
        for day in list(self._days):
            add_to_day(day, self._days[day])
            del self._days[day]
        try:
            stored: Totals | None = read_totals()
        except DamagedError:
            stored = None
        old = stored or Totals()
        seconds = {**old.seconds, **{key: old.seconds.get(key, Use()).plus(use) for key, use in self._totals.items()}}
        booted_at = now.timestamp() - uptime
        # A step of the clock makes no reservation idle for longer or shorter.
        step = 0 if self._booted_at is None else round(booted_at - self._booted_at)
        idle = {key: each._replace(since=each.since + step) for key, each in old.idle.items()}
        new = Totals(seconds, _idle(idle, sample, now))
        if new != stored:
            write_totals(new)
        self._totals.clear()
        self._saved_at, self._booted_at = uptime, booted_at


def _idle(before: dict[tuple[str, str], Idle], sample: Sample, now: datetime) -> dict[tuple[str, str], Idle]:
    # Neither a store that is damaged nor a driver that is late at boot says that a card was busy.
    with contextlib.suppress(GpugateError):
        if sample.cards and all(card.jobs is not None for card in sample.cards):
            idle = idle_reservations(read_ledger(paths.LEDGER).grants, sample, now)
            since = {key: each.since for key, each in before.items()}
            return {key: Idle(since.get(key, int(now.timestamp())), is_held) for key, is_held in idle.items()}
    return before
