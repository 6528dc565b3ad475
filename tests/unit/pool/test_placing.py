"""What the pure rules promise about cards, on random streams of jobs."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import Book, Claim
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.offer import Pool, Traits
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.turns import after_turns, next_turns
from ansible_collections.gpugate.host.plugins.module_utils._base.wishes import Wish, wish_of, with_labels
from ansible_collections.gpugate.host.plugins.module_utils._declare.grants import Terms
from support.cards import NOW

GPU = "nvidia.com/gpu"
NAMES = [f"{GPU}={number}" for number in range(6)]
SIZES = dict(zip(NAMES, [81920] * 4 + [23028] * 2))
BRIDGES = {NAMES[0]: NAMES[2], NAMES[2]: NAMES[0], NAMES[1]: NAMES[3], NAMES[3]: NAMES[1]}
TRAITS = {
    name: Traits("NVIDIA A100", size, "8.0", nvlinks={BRIDGES[name]: 12})
    if name in BRIDGES
    else Traits("NVIDIA A10", size, "8.6")
    for name, size in SIZES.items()
}
POOL = Pool(Terms(dict.fromkeys("abc", 6), parts=True), {name: frozenset({name}) for name in NAMES})


def entry(number, repo="a", account="alice", count=1, **labels):
    wish = with_labels(Wish(GPU, count, f"{number:016x}", queues=True), {f"gpugate.{k}": v for k, v in labels.items()})
    assert wish_of(wish.own_name) == wish
    return Claim(repo, str(number), str(number), wish.own_name, account=account, queues=True)


def starts(*entries):
    return list(next_turns(Book(entries, traits=TRAITS), POOL, NOW).starts.values())


def test_several_cards_are_those_that_nvlink_joins_and_single_jobs_split_no_second_pair():
    assert starts(entry(1, count=2, model="A100")) == [(NAMES[0], NAMES[2])]
    singles = [entry(number, model="A100") for number in range(2)]
    assert starts(*singles, entry(3, count=2, model="A100")) == [(NAMES[0],), (NAMES[2],), (NAMES[1], NAMES[3])]


@pytest.mark.parametrize(
    ("labels", "card"),
    [({}, 4), ({"model": "a10"}, 4), ({"model": "H100, A100"}, 0), ({"min-memory": "24 GB"}, 4), ({"part": "24G"}, 0)],
)
def test_a_wish_is_read_as_people_mean_it(labels, card):
    assert starts(entry(1, **labels)) == [(NAMES[card],)]


def test_a_card_on_which_the_image_cannot_run_is_passed_over():
    choosy = replace(entry(1).wish, unfit=("8.6",))
    assert starts(replace(entry(1), name=choosy.own_name)) == [(NAMES[0],)]


def random_entry(number, pick):
    labels = pick([{}, {}, {"min-memory": "40G"}, {"model": "A10"}, {"part": pick(["8G", "20G", "50G"])}])
    labels = {**labels, "time": f"{pick([1, 2, 5, 20])}m", "preemptible": pick(["true", "false", "false"])}
    count = 1 if "part" in labels else pick([1, 1, 2])
    return entry(number, pick("abc"), pick(["alice", "bob"]), count, **labels)


def minute_passes(book, now, has_ended):
    """Borrowers leave at once."""
    book = replace(book, claims=tuple(claim for claim in book.claims if not (claim.holds and has_ended(claim))))
    while True:
        turns = next_turns(book, POOL, now)
        book = after_turns(book, turns, POOL, now)
        if not (gone := {claim.id for claims in turns.reclaims.values() for claim in claims}):
            return book
        assert all(claim.wish.preemptible for claim in book.claims if claim.id in gone)
        again = [Claim(c.repo, c.id, c.id, c.name, account=c.account, queues=True) for c in book.claims if c.id in gone]
        book = replace(book, claims=(*(claim for claim in book.claims if claim.id not in gone), *again))


def at_its_limit(now):
    return lambda claim: now >= claim.since + timedelta(seconds=claim.wish.seconds)


@pytest.mark.parametrize("seed", range(3))
def test_every_job_gets_what_it_asked_for_and_none_starves_in_an_endless_stream(seed):
    pick, book, waiting_since = random.Random(seed).choice, Book(traits=TRAITS), {}
    for minute in range(350):
        now = NOW + timedelta(minutes=minute)
        new = random_entry(minute, pick)
        if sum(claim.wish.preemptible == new.wish.preemptible for claim in book.waiting) < 5:
            book = replace(book, claims=(*book.claims, new))
        book = minute_passes(book, now, at_its_limit(now))
        for name in NAMES:
            wishes = [claim.wish for claim in book.holding if name in claim.devices]
            assert sum(wish.part_mib or SIZES[name] for wish in wishes) <= SIZES[name]
            assert all(wish.min_mib <= SIZES[name] and not (wish.models and name in BRIDGES) for wish in wishes)
        regular = [claim.id for claim in book.waiting if not claim.wish.preemptible]
        waiting_since = {name: waiting_since.get(name, minute) for name in regular}
        assert minute - min(waiting_since.values(), default=minute) < 120


@pytest.mark.parametrize("seed", range(12))
def test_backfill_and_borrowing_never_delay_the_first_in_line(seed):
    pick = random.Random(seed).choice
    running = [entry(number, "b", time=f"{pick([3, 10, 30])}m") for number in range(4)]
    first = replace(entry(9, count=pick([4, 5, 6]), time="5m"), passed=100, passed_at_home=100)

    def start_of_the_first(is_alone):
        book = minute_passes(Book(tuple(running), traits=TRAITS), NOW, bool)
        book = replace(book, claims=(*book.claims, first))
        for minute in range(100):
            now = NOW + timedelta(minutes=minute)
            later = () if is_alone else (random_entry(100 + minute, pick),)
            book = minute_passes(replace(book, claims=(*book.claims, *later)), now, at_its_limit(now))
            if book.find("a", first.id).holds:
                return minute
        return None

    assert start_of_the_first(is_alone=False) == start_of_the_first(is_alone=True) > 0
