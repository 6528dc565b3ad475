"""Who is next, when a claim's time is up, and which idle cards are taken back."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from ..._base.cdi_names import TIME_LABEL, Wish
from ..._base.text import counted
from ..._base.times import duration_text, format_time
from ..._cards.catalog import overlap
from ..._declare.grants import Terms
from .claims import RUNNING, Book, Claim, Pool

# An entry that has seen this many turns go to others is next, whatever its repo holds or has used.
MOST_PASSES = 8
HALF_LIFE_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Turns:
    # The pool's names that each entry gets now, and why each of the others waits, by container id.
    starts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    # The entries that each of those starts went past.
    overtaken: dict[str, list[str]] = field(default_factory=dict)


def next_turns(book: Book, pool: Pool, now: datetime) -> Turns:
    """Each repo's entries form a line for each kind. The first entries of the lines take turns, in the order of `rank`.

    One that lacks cards keeps the free ones from all who rank behind it, so that several cards come together.
    """
    turns, used, held = Turns(), lately_used(book, now), Counter[str]()
    for claim in book.holding:
        held[claim.repo] += sum(bool(overlap(cards, claim.cards)) for cards in pool.devices.values())
    taken = {card for claim in book.holding for card in claim.cards}
    free = [device for device, cards in pool.devices.items() if not (device in book.unusable or overlap(cards, taken))]
    arrival = {claim.id: number for number, claim in enumerate(book.claims)}
    lines = _lines(book, pool, now, turns.reasons)
    passes = Counter[str]()
    gathering: dict[str, Claim] = {}
    full: set[str] = set()

    def rank(entry: Claim) -> tuple[object, ...]:
        passed = entry.passed + passes[entry.id]
        overdue = passed if passed >= MOST_PASSES else 0
        return not entry.queues, -overdue, held[entry.repo], used.get(entry.repo, 0), arrival[entry.id]

    def fits_share(entry: Claim) -> bool:
        return entry.repo not in full and held[entry.repo] + entry.wish.count <= pool.terms.shares[entry.repo]

    while lines:
        line = min(lines, key=lambda line: rank(line[0]))
        entry = line.popleft()
        kind, count = entry.wish.kind, entry.wish.count
        offer = [device for device in pool.of_kind(kind) if device in free][:count]
        if not fits_share(entry):
            full.add(entry.repo)
            share = counted(pool.terms.shares[entry.repo], "card")
            turns.reasons[entry.id] = f"repo {entry.repo} may hold {share} of the pool, and holds {held[entry.repo]}"
        elif kind in gathering:
            turns.reasons[entry.id] = f"it is the turn of {gathering[kind]} first"
        elif len(offer) < count:
            gathering[kind] = entry
            turns.reasons[entry.id] = f"it needs {counted(count, 'card')}, with {len(offer) or 'none'} free"
        else:
            rivals = [other[0] for other in lines if other is not line and other[0].wish.kind == kind]
            turns.overtaken[entry.id] = [rival.id for rival in rivals if fits_share(rival)]
            passes.update(turns.overtaken[entry.id])
            turns.starts[entry.id] = tuple(offer)
            held[entry.repo] += count
            free = [device for device in free if device not in offer]
        if entry.id in turns.reasons:
            turns.reasons.update(dict.fromkeys((behind.id for behind in line), f"it is behind {entry}"))
            line.clear()
        lines = [line for line in lines if line]
    return turns


def lately_used(book: Book, now: datetime) -> dict[str, float]:
    """Return each repo's card-seconds. Those of a claim that has ended count half as much with each day."""
    used = faded(book, now)
    for claim in book.holding:
        used[claim.repo] = used.get(claim.repo, 0) + card_seconds(claim, now)
    return used


def faded(book: Book, now: datetime) -> dict[str, float]:
    weight = 0.5 ** (_seconds_since(book.used_at, now) / HALF_LIFE_SECONDS)
    return {repo: seconds * weight for repo, seconds in book.used.items()}


def card_seconds(claim: Claim, now: datetime) -> float:
    return len(claim.devices) * _seconds_since(claim.since, now)


def _seconds_since(moment: datetime | None, now: datetime) -> float:
    return max(0.0, (now - (moment or now)).total_seconds())


def _lines(book: Book, pool: Pool, now: datetime, reasons: dict[str, str]) -> list[deque[Claim]]:
    """An entry that no job's end would help keeps its place, and holds up nobody."""
    obstacles: dict[tuple[str, str, int], str | None] = {}
    able = []
    for entry in book.waiting:
        wish = entry.wish
        if (key := (entry.repo, wish.kind, wish.count)) not in obstacles:
            obstacles[key] = pool.never_meets(entry.repo, Wish(wish.kind, wish.count)) or _shortage(entry, book, pool)
        if obstacle := obstacles[key] or book.silent.get(entry.repo) or entry.hindrance:
            reasons[entry.id] = obstacle.rstrip(".")
        else:
            able.append(entry)
    lines: dict[tuple[str, str], deque[Claim]] = defaultdict(deque)
    retries = _retries(able, now)
    for entry in able:
        if entry.retry_at and entry.id not in retries:
            reasons[entry.id] = (
                f"its start failed, and is tried again from {format_time(entry.retry_at)}: {entry.error}"
            )
        else:
            lines[entry.repo, entry.wish.kind].append(entry)
    return list(lines.values())


def _retries(entries: Sequence[Claim], now: datetime) -> set[str]:
    """What fails one start often fails all. So a repo tries one again at a time, in turn, and rests after a failure."""
    failed = sorted((entry for entry in entries if entry.retry_at), key=lambda entry: entry.retry_at or now)
    resting = {entry.repo for entry in failed if entry.rests(now)}
    return set({entry.repo: entry.id for entry in reversed(failed) if entry.repo not in resting}.values())


def _shortage(entry: Claim, book: Book, pool: Pool) -> str | None:
    devices = pool.of_kind(entry.wish.kind)
    out = [f"{device} {book.unusable[device].rstrip('.')}" for device in devices if device in book.unusable]
    return "; ".join(out) if len(devices) - len(out) < entry.wish.count else None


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
