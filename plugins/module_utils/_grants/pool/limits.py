"""When a claim's time is up, and which idle cards are taken back."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from ..._common.durations import duration_text
from ..._common.times import format_time
from .claims import RUNNING, Book, Claim
from .names import TIME_LABEL
from .terms import Pool, Terms
from .turns import next_turns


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


def endings(book: Book, pool: Pool, standing: Collection[str], now: datetime) -> Mapping[str, str]:
    """Return why each container is to be stopped now. One whose claim no longer stands is left to on_revoke."""
    claims = [claim for claim in book.holding if claim.id in standing and not (claim.ending or claim.has_yet_to_run)]
    reasons = {claim.id: why for claim in claims if (why := _why_time_is_up(claim, pool.terms, now))}
    idle = [c for c in claims if c.id not in reasons and (due := idle_deadline(c, pool.terms)) and due <= now]
    going = {*reasons, *(claim.id for claim in book.holding if claim.ending)}
    return {**reasons, **_taken_back(sorted(idle, key=lambda c: c.idle_since or now), going, book, pool, now)}


def _why_time_is_up(claim: Claim, terms: Terms, now: datetime) -> str | None:
    end, seconds = deadline(claim, terms), allowed_seconds(claim, terms)
    if end is None or seconds is None or now < end:
        return None
    limit = f"its label {TIME_LABEL}" if seconds == claim.wish.seconds else "the pool's max_time"
    return f"it reached its time limit at {format_time(end)}: {limit} is {duration_text(seconds)}"


def _taken_back(idle: Sequence[Claim], going: set[str], book: Book, pool: Pool, now: datetime) -> dict[str, str]:
    """Take the fewest, and the longest idle, that let an entry start which would otherwise go on waiting."""

    def starts_without(claims: Collection[Claim]) -> dict[str, tuple[str, ...]]:
        gone = going | {claim.id for claim in claims}
        rest = tuple(c for c in book.claims if c.id not in gone and (c.holds or c.queues))
        return next_turns(replace(book, claims=rest), pool, now).starts

    if not (idle and book.waiting):
        return {}
    anyway, chosen = len(starts_without([])), list(idle)
    best = len(starts_without(chosen))
    if best <= anyway:
        return {}
    for claim in reversed(idle):
        fewer = [other for other in chosen if other is not claim]
        chosen = fewer if len(starts_without(fewer)) >= best else chosen
    limit = duration_text(pool.terms.idle_seconds or 0)
    return {
        claim.id: f"it had left {', '.join(claim.devices)} idle since {format_time(claim.idle_since or now)}, "
        f"the pool's idle_time is {limit}, and another job was waiting"
        for claim in chosen
    }
