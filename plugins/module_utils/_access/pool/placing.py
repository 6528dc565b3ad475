"""Which cards a job gets: the room on each card during one turn, and the best choice among those that suit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from ..._base.wishes import Wish
from ..._cards.catalog import overlap
from .claims import Book, Claim
from .limits import deadline
from .offer import Pool


@dataclass
class _Use:
    claim: Claim
    # Zero for the whole card.
    part_mib: int
    # Seconds from now, by its time limit.
    ends_in: float
    is_leaving: bool


class Floor:
    """The cards that are in service, and who is on each. Times are in seconds from now."""

    def __init__(self, book: Book, pool: Pool, now: datetime) -> None:
        self._pool, offered = pool, pool.offered
        self._uses: dict[str, list[_Use]] = {device: [] for device in offered if device not in book.unusable}
        # The cards that are kept for a job which cannot start yet, each with that job and when it could at the latest.
        self.kept: dict[str, tuple[Claim, float]] = {}
        for claim in book.holding:
            end = now if claim.ending else deadline(claim, pool.terms)
            ends_in = max(0.0, (end - now).total_seconds()) if end else math.inf
            use = _Use(claim, claim.wish.part_mib, ends_in, bool(claim.ending))
            for device in (device for device in self._uses if overlap(offered[device], claim.cards)):
                self._uses[device].append(use)

    def in_service(self, devices: Sequence[str]) -> list[str]:
        return [device for device in devices if device in self._uses]

    def has_any_room(self) -> bool:
        return any(all(use.part_mib or use.claim.wish.preemptible for use in uses) for uses in self._uses.values())

    def with_room(self, wish: Wish, devices: Sequence[str]) -> list[str]:
        """Borrowers make room for all but other borrowers."""
        return [device for device in devices if self._fits(wish, device, self._staying(wish, device))]

    def choose(self, wish: Wish, devices: Sequence[str]) -> tuple[str, ...]:
        """Of enough cards with room, prefer those that cost no borrower its run, then NVLink, then the smallest."""
        costs = {device: self._cost(wish, device) for device in devices}
        ranked = sorted(devices, key=lambda device: (costs[device], *self._waste(wish, device, devices)))
        if wish.count == 1:
            return (ranked[0],)
        cheapest = [device for device in ranked if costs[device] <= costs[ranked[wish.count - 1]]]
        sets = [self._grown_from(seed, cheapest, wish.count) for seed in cheapest]
        best = min(sets, key=lambda each: (sum(map(costs.__getitem__, each)), -self._links(each)))
        return tuple(sorted(best, key=list(self._uses).index))

    def take(self, entry: Claim, devices: Collection[str], ends_in: float) -> list[Claim]:
        """Put the entry on the cards, and return the borrowers that have to leave first."""
        leaving = {use.claim.id: use for device in devices for use in self._in_the_way(entry.wish, device)}
        for use in leaving.values():
            use.is_leaving = True
        for device in devices:
            self._uses[device].append(_Use(entry, entry.wish.part_mib, ends_in, is_leaving=False))
        return [use.claim for use in leaving.values()]

    def keep_for(self, entry: Claim, devices: Sequence[str]) -> None:
        """Keep the cards that will have room soonest. What is kept for an earlier entry comes no sooner than that."""
        wish = entry.wish
        waits = {
            d: max(self._wait(wish, d), self.kept[d][1]) if d in self.kept else self._wait(wish, d) for d in devices
        }
        soonest = sorted(devices, key=lambda d: (waits[d], self._wait(wish, d), self._load(d)))[: wish.count]
        for device in soonest:
            self.kept.setdefault(device, (entry, waits[soonest[-1]]))

    def gap(self, wish: Wish, device: str) -> float:
        """Return how long a job may run on a card with room, and be off it before the job that it is kept for."""
        if device not in self.kept:
            return math.inf
        grace = self._pool.grace_seconds if self._in_the_way(wish, device) else 0
        return self.kept[device][1] - grace if self.kept[device][1] < math.inf else 0

    def _staying(self, wish: Wish, device: str) -> list[_Use]:
        return [use for use in self._uses[device] if wish.preemptible or not use.claim.wish.preemptible]

    def _fits(self, wish: Wish, device: str, uses: Sequence[_Use]) -> bool:
        """A card is whole or in parts, and never both."""
        if not (wish.part_mib and all(use.part_mib for use in uses)):
            return not uses
        return sum(use.part_mib for use in uses) + wish.part_mib <= (self._pool.traits_of(device).memory_mib or 0)

    def _in_the_way(self, wish: Wish, device: str) -> list[_Use]:
        """Those that are leaving anyway go first, and then the newest, who lose the least."""
        borrowers = [use for use in reversed(self._uses[device]) if use.claim.wish.preemptible]
        borrowers.sort(key=lambda use: not use.is_leaving)
        staying = [use for use in self._uses[device] if not use.claim.wish.preemptible]
        gone = next(
            n
            for n in range(len(borrowers) + 1)
            if n == len(borrowers) or self._fits(wish, device, staying + borrowers[n:])
        )
        return borrowers[:gone]

    def _cost(self, wish: Wish, device: str) -> int:
        return max((1 if use.is_leaving else 2 for use in self._in_the_way(wish, device)), default=0)

    def _waste(self, wish: Wish, device: str, others: Sequence[str]) -> tuple[bool, int, int]:
        """A part fills up a card that is in parts already, and a single job splits no pair while it has the choice."""
        traits, staying = self._pool.traits_of(device), self._staying(wish, device)
        room = (traits.memory_mib or 0) - sum(use.part_mib for use in staying)
        # Cards of one size differ by a few MiB.
        return (
            not staying,
            round(room / 1024),
            sum(traits.nvlinks.get(other, 0) for other in others) * (wish.count == 1),
        )

    def _wait(self, wish: Wish, device: str) -> float:
        uses = sorted(self._staying(wish, device), key=lambda use: use.ends_in)
        gone = next(n for n in range(len(uses) + 1) if n == len(uses) or self._fits(wish, device, uses[n:]))
        return uses[gone - 1].ends_in if gone else 0.0

    def _load(self, device: str) -> float:
        return sum(self._pool.weight(use.claim.wish, device) for use in self._uses[device])

    def _links(self, devices: Sequence[str]) -> int:
        return sum(self._pool.traits_of(one).nvlinks.get(other, 0) for one, other in itertools.combinations(devices, 2))

    def _grown_from(self, seed: str, devices: Sequence[str], count: int) -> list[str]:
        chosen = [seed]
        while len(chosen) < count:
            links = {d: sum(self._pool.traits_of(d).nvlinks.get(each, 0) for each in chosen) for d in devices}
            chosen.append(max((device for device in devices if device not in chosen), key=links.__getitem__))
        return chosen
