"""Counting the cards' time as it passes. What the warden does not see, it does not count."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from datetime import datetime

from ..._common import paths
from ..._common.documents import DamagedError
from ..._common.errors import GpugateError
from ..._grants.store import read_store
from ..._hardware.load.sample import Sample
from .days import HOUR, Entry, add_to_day, day_of
from .shares import Use, idle_reservations, shares
from .totals import Idle, Totals, read_totals, write_totals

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
