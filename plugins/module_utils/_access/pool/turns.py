"""Who is next, as one pure function, and what follows from asking it again: latest starts, and idle cards to take."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from ..._base.text import counted, size_text
from ..._base.times import duration_text, format_time
from .claims import WAITING, Book, Claim, given
from .limits import add_use, deadline, faded, lately_used
from .offer import Pool
from .placing import Floor

# An entry that has seen this many turns go to others is next, whatever its repo or its person holds or has used.
MOST_PASSES = 8
# Shares are sums of parts.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Turns:
    # The names that each entry gets now, and why each of the others waits, by container id.
    starts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    # The borrowers that have to leave for each entry whose turn has come.
    reclaims: dict[str, list[Claim]] = field(default_factory=dict)
    # The entries that each of those starts went past.
    overtaken: dict[str, list[Claim]] = field(default_factory=dict)


def next_turns(book: Book, pool: Pool, now: datetime) -> Turns:
    """Each person's entries form a line for each sort of card, and the first of each line take turns.

    One that lacks cards keeps those that come free soonest from all who rank behind it. Later entries then fill what
    room there is without delaying it, and borrowers take what is left.
    """
    return _Turn(book, replace(pool, traits=book.traits), now).take()


def passed_over(claim: Claim, by: Sequence[Claim]) -> Claim:
    """Count the turns that went to other repos apart from those that went to its own, or a large team would gain."""
    at_home = sum(other.repo == claim.repo for other in by)
    return replace(claim, passed=claim.passed + len(by) - at_home, passed_at_home=claim.passed_at_home + at_home)


@dataclass
class _Line:
    # The cards in service that suit its entries.
    devices: Sequence[str]
    entries: deque[Claim] = field(default_factory=deque)


class _Turn:
    def __init__(self, book: Book, pool: Pool, now: datetime) -> None:
        self._book, self._pool, self._now = book, pool, now
        self._turns, self._floor, self._used = Turns(), Floor(book, pool, now), lately_used(book, now)
        self._arrival = {claim.id: number for number, claim in enumerate(book.claims)}
        self._passed_by: dict[str, list[Claim]] = defaultdict(list)
        # The cards of each repo and each person: in their own right, and borrowed.
        self._held: dict[tuple[str, bool], float] = defaultdict(float)
        # Why no more entries of these repos and people start: the one that is next waits for their share.
        self._full: dict[str, str] = {}
        self._prospects: dict[object, tuple[tuple[str, ...], str | None]] = {}
        for claim in book.holding:
            self._count(claim, claim.size)

    def take(self) -> Turns:
        lines = self._lines()
        for borrows in (False, True):
            blocked = self._serve(
                [line for line in lines if line.entries and line.entries[0].wish.preemptible == borrows]
            )
            if not borrows and self._floor.has_any_room():
                self._backfill(blocked)
            self._floor.kept.clear()
        return self._turns

    def _serve(self, lines: list[_Line]) -> list[_Line]:
        """Return the lines whose first entries lack cards."""
        blocked = []
        while lines:
            firsts = self._firsts(lines)
            line = min(firsts, key=lambda line: self._rank(line.entries[0], line.entries[0].repo))
            entry = line.entries[0]
            if not (reason := self._why_no_share(entry, line.devices) or self._try(entry, line.devices, math.inf)):
                self._note_passes(
                    entry, line, [*firsts, *(each for each in lines if each.entries[0].repo == entry.repo)]
                )
                line.entries.popleft()
                lines = [line for line in lines if line.entries]
                continue
            if entry.queues and not self._why_no_share(entry, line.devices):
                self._keep_for(entry, line.devices)
            blocked.append(line)
            self._turns.reasons.update(dict.fromkeys([each.id for each in line.entries], f"it is behind {entry}"))
            self._turns.reasons[entry.id] = reason
            lines = [each for each in lines if each is not line]
        return blocked

    def _backfill(self, lines: Sequence[_Line]) -> None:
        """Start each entry that will have ended before the cards that it takes are needed."""

        def rank(line: _Line) -> tuple[object, ...]:
            entry = line.entries[0]
            standing = (*self._standing(entry, entry.repo), *self._standing(entry, entry.person))
            return not entry.queues, *standing, self._arrival[entry.id]

        while lines := [line for line in lines if self._skip_to_one_that_fits(line)]:
            line = min(lines, key=rank)
            entry = line.entries.popleft()
            self._try(entry, line.devices, self._limit(entry))

    def _skip_to_one_that_fits(self, line: _Line) -> bool:
        """Room only shrinks during a turn, so an entry that does not fit now is not looked at again."""
        gaps: dict[str, float] = {}
        while line.entries:
            entry = line.entries[0]
            if (gap := gaps.get(sort := entry.wish.sort)) is None:
                roomy = [] if self._is_past_share(entry, line.devices) else self._with_room(entry, line.devices)
                longest = sorted((self._floor.gap(entry.wish, device) for device in roomy), reverse=True)
                gap = gaps[sort] = longest[entry.wish.count - 1] if len(longest) >= entry.wish.count else 0
            if gap > 0 and self._limit(entry) <= gap:
                return True
            line.entries.popleft()
        return False

    def _with_room(self, entry: Claim, devices: Sequence[str]) -> list[str]:
        return [device for device in self._floor.with_room(entry.wish, devices) if self._fits_share(entry, [device])]

    def _try(self, entry: Claim, devices: Sequence[str], seconds: float) -> str | None:
        """Give the entry its cards, or say why not. A card that is kept goes only to a job of at most `seconds`."""
        wish, floor, turns = entry.wish, self._floor, self._turns
        roomy = self._with_room(entry, devices)
        spare = [device for device in roomy if seconds <= floor.gap(wish, device)]
        if len(spare) < wish.count:
            if kept := [floor.kept[device][0] for device in roomy if device not in spare]:
                return f"it is the turn of {kept[0]} first"
            if wish.part_mib:
                return f"it needs {size_text(wish.part_mib << 20)} of a card, and none has that much room"
            sort = f" {wish.describe_needs()}" if wish.min_mib or wish.models else ""
            return f"it needs {counted(wish.count, 'card')}{sort}, with {len(spare) or 'none'} free"
        chosen = floor.choose(wish, spare)
        self._count(entry, sum(self._pool.weight(wish, device) for device in chosen))
        turns.reasons.pop(entry.id, None)
        if borrowers := floor.take(entry, chosen, self._limit(entry)):
            turns.reclaims[entry.id] = borrowers
            turns.reasons[entry.id] = f"its turn has come, and {borrowers[0]} is giving up the card that it borrowed"
        else:
            turns.starts[entry.id] = chosen
        return None

    def _keep_for(self, entry: Claim, devices: Sequence[str]) -> None:
        self._floor.keep_for(entry, devices)
        if self._overdue(entry, entry.person):
            # Or its repo's jobs for other sorts of card could keep the share full for good.
            self._count(entry, self._least_size(entry, devices))

    # Fairness

    def _firsts(self, lines: Sequence[_Line]) -> list[_Line]:
        """Return the line that is next in each repo."""
        ranked = sorted(lines, key=lambda line: self._rank(line.entries[0], line.entries[0].person), reverse=True)
        return list({line.entries[0].repo: line for line in ranked}.values())

    def _rank(self, entry: Claim, user: str) -> tuple[object, ...]:
        """`user` is its repo, for the order between repos, or its person, for that within one."""
        return not entry.queues, -self._overdue(entry, user), *self._standing(entry, user), self._arrival[entry.id]

    def _standing(self, entry: Claim, user: str) -> tuple[float, float]:
        return round(self._held[user, entry.wish.preemptible], 6), self._used.get(user, 0)

    def _overdue(self, entry: Claim, user: str) -> int:
        counted_up = passed_over(entry, self._passed_by[entry.id]) if entry.id in self._passed_by else entry
        passed = counted_up.passed if user == entry.repo else counted_up.passed_at_home
        return passed if passed >= MOST_PASSES else 0

    def _note_passes(self, entry: Claim, own: _Line, lines: Sequence[_Line]) -> None:
        rivals = {
            line.entries[0].id: line.entries[0]
            for line in lines
            if line is not own
            and (line.entries[0].repo == entry.repo or not set(own.devices).isdisjoint(line.devices))
            and (line.entries[0].repo == entry.repo or not self._is_past_share(line.entries[0], line.devices))
        }
        self._turns.overtaken[entry.id] = list(rivals.values())
        for rival in rivals:
            self._passed_by[rival].append(entry)

    # Shares

    def _count(self, claim: Claim, size: float) -> None:
        for user in (claim.repo, claim.person):
            self._held[user, claim.wish.preemptible] += size

    def _least_size(self, entry: Claim, devices: Sequence[str]) -> float:
        return entry.wish.count * min(self._pool.weight(entry.wish, device) for device in devices)

    def _exceeded(self, entry: Claim, devices: Sequence[str]) -> str | None:
        """Return the repo or the person whose share the entry would pass. A borrower has none to pass."""
        terms, size = self._pool.terms, self._least_size(entry, devices)
        shares = {entry.repo: terms.shares.get(entry.repo, 0), entry.person: terms.share_of_one(entry.repo)}
        over = (user for user, share in shares.items() if self._held[user, False] + size > share + _ROUNDING)
        return None if entry.wish.preemptible else next(over, None)

    def _fits_share(self, entry: Claim, devices: Sequence[str]) -> bool:
        return not (entry.wish.part_mib and self._exceeded(entry, devices))

    def _is_past_share(self, entry: Claim, devices: Sequence[str]) -> bool:
        return entry.repo in self._full or entry.person in self._full or bool(self._exceeded(entry, devices))

    def _why_no_share(self, entry: Claim, devices: Sequence[str]) -> str | None:
        if entry.wish.preemptible:
            return None
        if (user := self._exceeded(entry, devices)) and entry.person not in self._full:
            terms, held = self._pool.terms, f"{round(self._held[user, False], 2):g}"
            who, share = (
                (f"repo {user}", terms.shares[user])
                if user == entry.repo
                else (entry.account, terms.share_of_one(entry.repo))
            )
            self._full.setdefault(user, f"{who} may hold {counted(share, 'card')} of the pool, and holds {held}")
        return self._full.get(entry.repo) or self._full.get(entry.person)

    def _limit(self, entry: Claim) -> float:
        return min(entry.wish.seconds or math.inf, self._pool.terms.max_seconds or math.inf)

    # Who stands in line at all

    def _lines(self) -> list[_Line]:
        """An entry that no job's end would help keeps its place, and holds up nobody."""
        silent, reasons, waiting = self._book.silent, self._turns.reasons, self._book.waiting
        retries = _retries([entry for entry in waiting if entry.retry_at and not self._obstacle(entry)], self._now)
        lines: dict[object, _Line] = {}
        # It is the same for all of a person's entries of one sort, and a queue has thousands.
        places: dict[object, _Line | None] = {}
        for entry in waiting:
            wish = entry.wish
            if (key := (entry.repo, entry.account, wish.sort)) not in places:
                devices, why_not = self._prospect(entry)
                name = (entry.person, devices, wish.preemptible, not wish.part_mib)
                places[key] = None if why_not or entry.repo in silent else lines.setdefault(name, _Line(devices))
            if (line := places[key]) is None or entry.hindrance:
                reasons[entry.id] = self._obstacle(entry).rstrip(".")
            elif entry.retry_at and entry.id not in retries:
                again = format_time(entry.retry_at)
                reasons[entry.id] = f"its start failed, and is tried again from {again}: {entry.error}"
            else:
                line.entries.append(entry)
        return list(lines.values())

    def _obstacle(self, entry: Claim) -> str:
        return self._prospect(entry)[1] or self._book.silent.get(entry.repo) or entry.hindrance

    def _prospect(self, entry: Claim) -> tuple[tuple[str, ...], str | None]:
        """Return the cards in service that suit the entry, and why they are too few."""
        if (key := (entry.repo, entry.wish.sort)) not in self._prospects:
            self._prospects[key] = self._weigh_prospect(entry)
        return self._prospects[key]

    def _weigh_prospect(self, entry: Claim) -> tuple[tuple[str, ...], str | None]:
        wish, unusable = entry.wish, self._book.unusable
        suitable = self._pool.suitable(entry.repo, wish)
        devices, never = (
            self._floor.in_service(suitable),
            self._pool.never_meets(entry.repo, replace(wish, seconds=None)),
        )
        if never or len(devices) >= wish.count:
            return tuple(devices), never
        out = [f"{device} {unusable[device].rstrip('.')}" for device in suitable if device in unusable]
        return (), "; ".join(out) or "the host is still finding out which cards the pool has"


def _retries(failed: Sequence[Claim], now: datetime) -> set[str]:
    """What fails one start often fails all. So a repo tries one again at a time, in turn, and rests after a failure."""
    resting = {entry.repo for entry in failed if entry.rests(now)}
    latest_first = reversed(sorted(failed, key=lambda entry: entry.retry_at or now))  # noqa: C413
    return set({entry.repo: entry.id for entry in latest_first if entry.repo not in resting}.values())


def after_turns(book: Book, turns: Turns, pool: Pool, now: datetime) -> Book:
    """Return the book as it would be once every start of the turn had been made."""
    pool, claims = replace(pool, traits=book.traits), {claim.id: claim for claim in book.claims}
    for container_id, devices in turns.starts.items():
        claims[container_id] = given(claims[container_id], devices, pool, now)
    for winner, rivals in turns.overtaken.items():
        for rival in (claims[each.id] for each in rivals if winner in turns.starts):
            claims[rival.id] = passed_over(rival, [claims[winner]]) if rival.state == WAITING else rival
    return replace(book, claims=tuple(claims.values()))


def latest_starts(book: Book, pool: Pool, now: datetime, effort: int = 20_000) -> dict[str, datetime]:
    """Return when each entry starts if every job runs to its limit and nobody else joins. Not all can be told.

    `effort` bounds the work, in entries looked at. A borrower can be put off at any time, so it gets no time.
    """
    starts, grace = {}, timedelta(seconds=pool.grace_seconds)
    borrowers = [claim for claim in book.holding if claim.wish.preemptible]
    book = replace(book, claims=tuple(claim for claim in book.claims if not claim.wish.preemptible))
    for _step in range(effort // max(1, len(book.claims))):
        turns = next_turns(book, pool, now)
        starts.update(dict.fromkeys(turns.starts, now + grace if borrowers else now))
        book, borrowers = after_turns(book, turns, pool, now), []
        ends = {
            c.id: max(now, end) + grace for c in book.holding if (end := now if c.ending else deadline(c, pool.terms))
        }
        if not (ends and book.waiting):
            break
        now = min(ends.values())
        used = faded(book, now)
        for claim in (claim for claim in book.holding if ends.get(claim.id) == now):
            add_use(used, claim, now)
        book = replace(book, claims=tuple(c for c in book.claims if ends.get(c.id) != now), used=used, used_at=now)
    return starts


def taken_back(idle: Sequence[Claim], going: set[str], book: Book, pool: Pool, now: datetime) -> dict[str, str]:
    """Take the fewest, and the longest idle, that let an entry start which would otherwise go on waiting."""

    def starts_without(claims: Collection[Claim]) -> Collection[str]:
        gone = going | {claim.id for claim in claims}
        rest = (c for c in book.claims if c.id not in gone and (c.holds or (c.queues and not c.wish.preemptible)))
        turns = next_turns(replace(book, claims=tuple(rest)), pool, now)
        return [*turns.starts, *turns.reclaims]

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
