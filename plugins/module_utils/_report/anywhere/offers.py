"""What one host has for one member now. The pool's own rule decides, on a job that is only imagined."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..._access.access import Access, read_access
from ..._access.grants import admitting
from ..._access.pool.claims import Book, Claim, claims_path, read_book
from ..._access.pool.gauges import Gauges
from ..._access.pool.offer import Pool, Traits
from ..._access.pool.placing import Floor
from ..._access.pool.turns import latest_starts, next_turns
from ..._base import paths
from ..._base.cdi_names import kind_of
from ..._base.times import utc_now
from ..._base.wishes import Wish
from ..._cards.sample import Sample, fresh_sample, read_sample
from ..._declare.stored import read_host_config
from ..._system import systemd, unit_names

_FRESH_SECONDS, _PATIENCE_SECONDS = 3.0, 2.0
# In entries of the queue. It keeps the answer quick however long that is.
_FORECAST_EFFORT = 2000
_IMAGINED = "imagined"
_NO_WARDEN = f"{unit_names.WARDEN} is not running, so the pool gives out no card"


@dataclass(frozen=True)
class Card:
    # What to write after --device.
    device: str
    model: str | None
    memory_mib: int | None
    # None where nobody can tell.
    free: bool | None


@dataclass(frozen=True)
class PoolOffer:
    """One kind of the pool's cards, for one repo."""

    kind: str
    # Those that suit the job.
    cards: tuple[Card, ...]
    # The containers of all repos that wait for this kind.
    waiting: int
    # The most cards that one job of the member would get now.
    yours_now: int = 0
    # Why the job would not start now.
    why_not: str | None = None
    # Whether a place in the queue would help, and the longest wait there if that is known.
    can_queue: bool = False
    wait_seconds: int | None = None
    # What the job would get now: the size of its largest card, and whether a borrower has to leave first.
    gets_mib: int | None = None
    displaces: bool = False


@dataclass(frozen=True)
class RepoOffer:
    repo: str
    # For `docker -H`, on the host that asks.
    address: str
    pools: tuple[PoolOffer, ...] = ()
    granted: tuple[Card, ...] = ()


def own_repos() -> list[str]:
    return [repo for repo in sorted(read_host_config().repos) if os.access(paths.gate_socket(repo), os.W_OK)]


def look_here(repos: Sequence[str], account: str, wish: Wish) -> tuple[RepoOffer, ...]:
    if not repos:
        return ()
    sample = read_sample()
    if sample is None or sample.age_seconds() > _FRESH_SECONDS:
        sample = fresh_sample(_PATIENCE_SECONDS)
    decided, book = read_access(paths.LEDGER, utc_now()), read_book(claims_path(paths.LEDGER))
    has_warden = bool(systemd.running_units(unit_names.WARDEN))
    return tuple(offer(repo, account, wish, decided, book, sample, has_warden) for repo in repos)


def offer(
    repo: str, account: str, wish: Wish, decided: Access, book: Book, sample: Sample | None, has_warden: bool
) -> RepoOffer:
    """A wish with no kind is tried on each."""
    # The book has what the cards showed at the pool's last turn, which may be long ago.
    readings = Gauges(lambda: sample).read(decided.pool, book.holding)
    unusable = {**book.unusable, **readings.unusable, **decided.pool.out_of_service}
    book = replace(book, unusable=unusable, traits={**book.traits, **readings.traits})
    pools = [
        _pool_offer(_imagined(repo, account, replace(wish, kind=kind)), decided, book, has_warden)
        for kind in decided.pool.kinds_for(repo)
        if wish.kind in ("", kind)
    ]
    recent = sample if sample and not sample.is_stale() else None
    granted = _granted(repo, wish, decided, book, recent)
    return RepoOffer(repo, f"unix://{paths.gate_socket(repo)}", tuple(pools), tuple(granted))


def _imagined(repo: str, account: str, wish: Wish) -> Claim:
    return Claim(repo, _IMAGINED, _IMAGINED, replace(wish, token="0" * 16).own_name, account=account)


def _pool_offer(job: Claim, decided: Access, book: Book, has_warden: bool) -> PoolOffer:
    wish, now, pool = job.wish, decided.now, replace(decided.pool, traits=book.traits)
    floor, suitable = Floor(book, pool, now), pool.suitable(job.repo, wish)
    in_service = floor.in_service(suitable)
    vacant = floor.with_room(wish, in_service)
    cards = tuple(_card(wish.kind + "=any", pool.traits_of(device), device in vacant) for device in suitable)
    known = PoolOffer(wish.kind, cards, sum(entry.wish.kind == wish.kind for entry in book.waiting))
    if not has_warden:
        return replace(known, why_not=_NO_WARDEN)

    counts = range(min(len(vacant), 1 if wish.part_mib else pool.most(job.repo, wish.kind)), 0, -1)
    jobs = (_imagined(job.repo, job.account, replace(wish, count=count)) for count in counts)
    known = replace(known, yours_now=next((each.wish.count for each in jobs if _starts(each, book, pool, decided)), 0))
    if never := pool.never_meets(job.repo, wish):
        return replace(known, why_not=never.rstrip("."))

    turns = next_turns(_with(job, book), pool, now)
    if job.id in turns.starts or job.id in turns.reclaims:
        gets = turns.starts.get(job.id) or floor.choose(wish, vacant)
        largest = max(pool.traits_of(device).memory_mib or 0 for device in gets)
        return replace(known, can_queue=True, gets_mib=largest or None, displaces=job.id in turns.reclaims)
    start = latest_starts(_with(replace(job, queues=True), book), pool, now, _FORECAST_EFFORT).get(job.id)
    return replace(
        known,
        why_not=turns.reasons[job.id],
        can_queue=len(in_service) >= wish.count and job.repo not in book.silent,
        wait_seconds=int((start - now).total_seconds()) if start else None,
    )


def _with(job: Claim, book: Book) -> Book:
    return replace(book, claims=(*book.claims, job))


def _starts(job: Claim, book: Book, pool: Pool, decided: Access) -> bool:
    turns = next_turns(_with(job, book), pool, decided.now)
    return job.id in turns.starts or job.id in turns.reclaims


def _granted(repo: str, wish: Wish, decided: Access, book: Book, sample: Sample | None) -> Iterator[Card]:
    """Yield each card once, under the name that reaches the fewest others. A borrower would make way."""
    grants = [g for g in admitting(decided.ledger.grants, decided.now) if g.owner == repo]
    borrowers, seen = {claim.id for claim in book.holding if claim.wish.preemptible}, set[str]()
    for grant in sorted(grants, key=lambda grant: (len(grant.cards), grant.device)):
        for name in sorted(grant.cards - seen) if wish.kind in ("", kind_of(grant.device)) else ():
            seen.add(name)
            if (card := sample.card(name) if sample else None) is None:
                yield Card(grant.device, None, None, None)
            elif (traits := Traits(card.name, card.memory_mib)).suits(wish):
                is_open = grant.device in decided.may_start(repo) and not card.why_not_free()
                is_empty = None if card.jobs is None else all(job.id in borrowers for job in card.jobs)
                yield _card(grant.device, traits, is_open and is_empty)


def _card(device: str, traits: Traits, free: bool | None) -> Card:
    return Card(device, traits.model or None, traits.memory_mib, free)
