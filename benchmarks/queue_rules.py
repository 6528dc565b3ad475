"""The pool's rules on a trace of real jobs, beside first come, first served: python -m benchmarks.queue_rules [CSV]

The trace has the columns submitted_s, runs_s, cards, thousandths_of_a_card and qos. Its jobs are dealt to three repos.
"""

from __future__ import annotations

import csv
import heapq
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(PROJECT / "plugins"))

from module_utils._access.pool.claims import Book, Claim  # noqa: E402
from module_utils._access.pool.limits import add_use, faded  # noqa: E402
from module_utils._access.pool.offer import Pool, Traits  # noqa: E402
from module_utils._access.pool.turns import after_turns, next_turns  # noqa: E402
from module_utils._base.wishes import Wish  # noqa: E402
from module_utils._declare.grants import Terms  # noqa: E402

TRACE = PROJECT.parent / "shared/corpus/traces/alibaba-2023.csv"
CARDS, CARD_MIB, DAY, KIND, REPOS = 16, 80_000, 86400, "nvidia.com/gpu", "abc"
ZERO = datetime(2030, 1, 1, tzinfo=timezone.utc)
POOL = Pool(
    Terms(dict.fromkeys(REPOS, CARDS), DAY, parts=True),
    {f"{KIND}={number}": frozenset({f"GPU-{number}"}) for number in range(CARDS)},
)
EMPTY = Book(traits=dict.fromkeys(POOL.devices, Traits("card", CARD_MIB)))


class Job(NamedTuple):
    submitted: int
    runs: int
    cards: int
    part_mib: int
    is_best_effort: bool


class Outcome(NamedTuple):
    # Each job's time in the queue, in seconds.
    waits: Sequence[float]
    # The card-seconds of the runs that were cut short, as if no job saved anything.
    lost: float = 0


def read_trace(path: Path) -> list[Job]:
    def job(row: dict[str, str]) -> Job:
        part = int(row["thousandths_of_a_card"]) % 1000 * CARD_MIB // 1000
        return Job(int(row["submitted_s"]), int(row["runs_s"]), int(row["cards"]), part, row["qos"] == "BE")

    with path.open() as stream:
        return sorted(map(job, csv.DictReader(stream)), key=lambda each: each.submitted)


def first_come_first_served(jobs: Sequence[Job]) -> Outcome:
    free_at, start, waits = [0] * CARDS, 0, []
    for job in jobs:
        start = max(start, job.submitted, *(heapq.heappop(free_at) for _card in range(job.cards)))
        for _card in range(job.cards):
            heapq.heappush(free_at, start + job.runs)
        waits.append(start - job.submitted)
    return Outcome(waits)


def entry(number: int, wish: Wish) -> Claim:
    name = replace(wish, token=f"{number:016x}", queues=True).own_name
    return Claim(REPOS[number % len(REPOS)], str(number), str(number), name, queues=True)


def replay(jobs: Sequence[Job], wish_of: Callable[[Job], Wish]) -> Outcome:
    """A borrower leaves at once, and starts again from its beginning."""
    book, arrivals, ends = EMPTY, deque(enumerate(jobs)), dict[str, int]()
    entries, waits, lost = dict[str, Claim](), [-float(job.submitted) for job in jobs], 0.0
    while arrivals or book.claims:
        second = min([*ends.values(), *([arrivals[0][1].submitted] if arrivals else [])])
        now, claims = ZERO + timedelta(seconds=second), []
        used = faded(book, now)
        for claim in book.claims:
            if ends.get(claim.id) == second:
                add_use(used, claim, now)
                del ends[claim.id]
            else:
                claims.append(claim)
        while arrivals and arrivals[0][1].submitted == second:
            number, job = arrivals.popleft()
            claims.append(entries.setdefault(str(number), entry(number, wish_of(job))))
        book, recalled = replace(book, claims=tuple(claims), used=used, used_at=now), None
        while book.waiting and recalled != {}:
            turns = next_turns(book, POOL, now)
            for name in turns.starts:
                ends[name] = second + jobs[int(name)].runs
                waits[int(name)] += second
            recalled = {each.id: each for borrowers in turns.reclaims.values() for each in borrowers}
            for name, borrower in recalled.items():
                lost += borrower.size * (second - ends.pop(name) + jobs[int(name)].runs)
                waits[int(name)] -= second
            book = after_turns(book, turns, POOL, now)
            book = replace(book, claims=tuple(entries[c.id] if c.id in recalled else c for c in book.claims))
    return Outcome(waits, lost)


def twice(job: Job) -> int:
    return min(DAY, max(1, 2 * job.runs))


CASES: dict[str, Callable[[Job], Wish]] = {
    "limits of twice the run time": lambda job: Wish(KIND, job.cards, seconds=twice(job), part_mib=job.part_mib),
    "the same, whole cards only": lambda job: Wish(KIND, job.cards, seconds=twice(job)),
    "limits of a day": lambda job: Wish(KIND, job.cards, part_mib=job.part_mib),
    "the same, best effort preemptible": lambda job: Wish(
        KIND, job.cards, part_mib=job.part_mib, preemptible=job.is_best_effort
    ),
}


def turn_milliseconds(waiting: int) -> float:
    """The cards are full, as they are when so many wait."""
    book = replace(EMPTY, claims=tuple(entry(n, Wish(KIND, seconds=3600 + n)) for n in range(waiting + CARDS)))
    book, times = after_turns(book, next_turns(book, POOL, ZERO), POOL, ZERO), []
    for _round in range(21):
        began = time.process_time()
        next_turns(book, POOL, ZERO)
        times.append(time.process_time() - began)
    return 1000 * statistics.median(times)


def main(trace: Path) -> None:
    print(f"A turn with 3,000 waiting takes {turn_milliseconds(3000):.1f} ms.")
    if not trace.exists():
        print(f"There is no trace at {trace}, so none is replayed. Name one as the argument.")
        return
    jobs = read_trace(trace)
    baseline, work = first_come_first_served(jobs), sum(j.runs * j.cards * (j.part_mib / CARD_MIB or 1) for j in jobs)
    print(f"{len(jobs)} jobs on {CARDS} cards{'mean wait':>39}{'longest wait':>20}{'work lost':>12}")
    outcomes = {"first come, first served": baseline, **{name: replay(jobs, wish) for name, wish in CASES.items()}}
    for name, (waits, lost) in outcomes.items():
        mean, longest = statistics.mean(waits), max(waits)
        of_mean, of_longest = mean / max(1, statistics.mean(baseline.waits)), longest / max(1, *baseline.waits)
        waited = f"{mean / 60:8.1f} min {of_mean:6.2f}x{longest / 3600:10.1f} h {of_longest:6.2f}x"
        print(f"{name:40}{waited}{lost / work:12.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else TRACE)
