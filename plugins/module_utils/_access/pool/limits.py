"""How long a claim may keep its cards, and what it has used of them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from ..._base.text import size_text
from ..._base.times import duration_text, format_time
from ..._base.wishes import PART_LABEL, TIME_LABEL
from ..._declare.grants import Terms
from .claims import RUNNING, Book, Claim

HALF_LIFE_SECONDS = 24 * 3600
# How long a job may stay over its part. Even a driver that caps it lets managed memory pass.
# A brief peak is let pass.
OVER_SECONDS = 30


def lately_used(book: Book, now: datetime) -> dict[str, float]:
    """Return the card-seconds of each repo and each person. Those of a claim that has ended halve with each day."""
    used = faded(book, now)
    for claim in book.holding:
        add_use(used, claim, now)
    return used


def faded(book: Book, now: datetime) -> dict[str, float]:
    weight = 0.5 ** (_seconds_since(book.used_at, now) / HALF_LIFE_SECONDS)
    return {user: seconds * weight for user, seconds in book.used.items() if seconds * weight >= 1e-3}


def add_use(used: dict[str, float], claim: Claim, now: datetime) -> None:
    """Borrowing never costs a repo or a person their turn."""
    for user in () if claim.wish.preemptible else (claim.repo, claim.person):
        used[user] = used.get(user, 0) + claim.size * _seconds_since(claim.since, now)


def _seconds_since(moment: datetime | None, now: datetime) -> float:
    return max(0.0, (now - (moment or now)).total_seconds())


def allowed_seconds(claim: Claim, terms: Terms) -> int | None:
    """A change of max_time can give a running job longer, and never less than it was told."""
    longest = max(claim.max_seconds, terms.max_seconds) if claim.max_seconds and terms.max_seconds else None
    return min(filter(None, (claim.wish.seconds, longest)), default=None)


def deadline(claim: Claim, terms: Terms) -> datetime | None:
    seconds = allowed_seconds(claim, terms)
    return claim.since + timedelta(seconds=seconds) if claim.since and seconds else None


def idle_deadline(claim: Claim, terms: Terms) -> datetime | None:
    """From then on its cards go to whoever waits for them, unless it uses them first."""
    return claim.idle_since + timedelta(seconds=terms.idle_seconds) if claim.idle_since and terms.idle_seconds else None


def with_idleness(claim: Claim, idle_cards: Collection[str], now: datetime) -> Claim:
    """`idle_cards` are known to be idle. Any other reading, or none, starts the count again."""
    is_idle = claim.state == RUNNING and all(card in idle_cards for card in claim.cards)
    return replace(claim, idle_since=(claim.idle_since or now) if is_idle else None)


def with_memory(claim: Claim, memory_mib: Mapping[str, int], now: datetime) -> Claim:
    """`memory_mib` is what each container is known to use."""
    is_over = claim.state == RUNNING and 0 < claim.wish.part_mib < memory_mib.get(claim.id, 0)
    return replace(claim, over_since=(claim.over_since or now) if is_over else None)


def over_deadline(claim: Claim, _terms: Terms) -> datetime | None:
    return claim.over_since and claim.over_since + timedelta(seconds=OVER_SECONDS)


def why_over_its_part(claim: Claim, terms: Terms, now: datetime) -> str | None:
    if (due := over_deadline(claim, terms)) is None or now < due:
        return None
    part = size_text(claim.wish.part_mib << 20)
    return f"it used more than its part of the card for {OVER_SECONDS} s: its label {PART_LABEL} is {part}"


def why_time_is_up(claim: Claim, terms: Terms, now: datetime) -> str | None:
    end, seconds = deadline(claim, terms), allowed_seconds(claim, terms)
    if end is None or seconds is None or now < end:
        return None
    limit = f"its label {TIME_LABEL}" if seconds == claim.wish.seconds else "the pool's max_time"
    return f"it reached its time limit at {format_time(end)}: {limit} is {duration_text(seconds)}"
