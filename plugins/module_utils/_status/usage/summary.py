"""Adding the record of use up, for `gpugate usage` and for the host's status."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import asdict
from datetime import datetime, timezone
from typing import TypeVar

from ..._common.times import format_time
from ..._hardware.load.sample import Load, Sample
from ..placement import Record
from .days import DAY, HOUR, Entry, day_of, read_use
from .shares import Use
from .totals import read_totals

K = TypeVar("K", bound=Hashable)

RECENT_DAYS = 28
# A job that holds its card may pause this long, to load data or to save, before its reservation counts as idle.
_LONGEST_PAUSE_SECONDS = 600


def add_up(rows: Iterable[tuple[Entry, Use]], key: Callable[[Entry], K]) -> dict[K, Use]:
    groups = defaultdict(list)
    for entry, use in rows:
        groups[key(entry)].append(use)
    return {name: Use(*map(sum, zip(*uses))) for name, uses in groups.items()}


def in_hours(use: Use) -> dict[str, float]:
    return {f"{name}_hours": round(seconds / HOUR, 4) for name, seconds in use._asdict().items()}


def with_load(cards: Sequence[Record], sample: Sample | None) -> list[Record]:
    """A sample that is old says nothing of now."""
    loads = {card.id: card.load for card in sample.cards} if sample and not sample.is_stale() else {}
    return [{**card, "load": asdict(loads.get(card["id"], Load()))} for card in cards]


def recent_use(sample: Sample | None, now: datetime, problems: list[str]) -> Record:
    """The module gpu_info documents the fields."""
    end, totals = now.timestamp(), read_totals()
    start = (end // DAY - RECENT_DAYS + 1) * DAY
    days = add_up(read_use(start, end, problems), lambda entry: (entry.hour // DAY * DAY, entry.repo))
    return {
        "sampled_at": sample.sampled_at if sample else None,
        "days": [{"day": day_of(day), "repo": repo, **in_hours(use)} for (day, repo), use in days.items()],
        "totals": [
            {"card": card, "repo": repo, **{f"{name}_seconds": int(each) for name, each in use._asdict().items()}}
            for (card, repo), use in totals.seconds.items()
        ],
        "idle_reservations": [
            {
                "repo": repo,
                "device": device,
                "since": format_time(datetime.fromtimestamp(idle.since, timezone.utc)),
                "idle_seconds": max(0, int(end - idle.since)),
                "held": idle.is_held,
            }
            for (repo, device), idle in totals.idle.items()
            if sample and not sample.is_stale() and (not idle.is_held or end - idle.since >= _LONGEST_PAUSE_SECONDS)
        ],
    }
