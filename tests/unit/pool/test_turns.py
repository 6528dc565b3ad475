"""Who is next, as a pure function."""

import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta

from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import RUNNING, Book, Claim
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.offer import Pool
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.turns import (
    MOST_PASSES,
    after_turns,
    next_turns,
)
from ansible_collections.gpugate.host.plugins.module_utils._declare.grants import Terms
from support.cards import NOW

GPU, DRI = "nvidia.com/gpu", "rediacc.io/dri"


def pool(size=2, **shares):
    devices = {f"{GPU}={n}": frozenset({f"GPU-{n}"}) for n in range(size)} | {f"{DRI}=renderD1": frozenset("d")}
    return Pool(Terms({"a": 3, "b": 3, "c": 3, **shares}), devices)


def entry(name, count=1, kind=GPU, **more):
    """Its name starts with its repo's."""
    return Claim(name[0], name, name, f"{kind}=any:{count}:{'0' * 16}", **{"queues": True, **more})


def holding(name, *numbers, hours=0):
    cards, devices = frozenset(f"GPU-{n}" for n in numbers), tuple(f"{GPU}={n}" for n in numbers)
    return entry(name, len(numbers), state=RUNNING, cards=cards, devices=devices, since=NOW - timedelta(hours=hours))


def turns(*claims, of=None, **book):
    return next_turns(Book(claims, **book), of or pool(), NOW)


def test_within_a_repo_the_order_holds_even_where_a_later_job_would_fit():
    found = turns(holding("b0", 0), entry("a1", 2), entry("a2"))
    assert not found.starts
    assert found.reasons == {"a1": "it needs 2 cards, with 1 free", "a2": "it is behind container a1 of repo a"}


def test_the_repo_that_holds_less_goes_first_and_then_the_one_that_has_used_less():
    assert list(turns(holding("a0", 0), entry("a1"), entry("b1"), used={"b": 1e6}).starts) == ["b1"]
    assert list(turns(entry("a1"), entry("a2"), entry("b1")).starts) == ["a1", "b1"]
    assert list(turns(entry("a1"), entry("b1"), of=pool(1), used={"a": 60, "b": 59}).starts) == ["b1"]


def test_use_fades_and_that_of_a_running_job_counts():
    claims = holding("a0", 0, hours=1), holding("b0", 1), entry("a1"), entry("b1")
    for days, winner in ((1, "a1"), (3, "b1")):
        book = {"used": {"b": 4 * 3600}, "used_at": NOW - timedelta(days=days)}
        assert list(turns(*claims, of=pool(3), **book).starts) == [winner]


def test_nobody_overtakes_the_queue_by_not_joining_it():
    found = turns(holding("b0", 0), entry("a1", 2), entry("c1", queues=False), used={"a": 1e6})
    assert found.reasons["c1"] == "it is the turn of container a1 of repo a first"


def test_a_repo_that_waits_for_its_own_share_holds_up_no_other():
    found = turns(holding("a0", 0), entry("a1"), entry("a2", kind=DRI), entry("b1", queues=False), of=pool(a=1))
    assert list(found.starts) == ["b1"]
    assert found.reasons["a1"] == found.reasons["a2"] == "repo a may hold 1 card of the pool, and holds 1"


def test_each_kind_has_a_line_of_its_own():
    assert turns(holding("b0", 0, 1), entry("a1"), entry("a2", kind=DRI)).starts == {"a2": (f"{DRI}=renderD1",)}


def test_an_entry_that_no_job_s_end_would_help_keeps_its_place_and_holds_up_nobody():
    resting = entry("a2", retry_at=NOW + timedelta(seconds=1), error="no hook")
    claims = entry("a1", 2), resting, entry("c1"), entry("a3")
    found = turns(*claims, of=pool(c=0), unusable={f"{GPU}=0": "is drained."})
    assert found.starts == {"a3": (f"{GPU}=1",)}
    assert found.reasons["a1"] == f"{GPU}=0 is drained"
    assert found.reasons["a2"].endswith("no hook")
    assert "has no share" in found.reasons["c1"]


def serve(book, of, pick):
    """End one job, and make the starts that follow. Return the book and the names of those that started."""
    running = [claim for claim in book.holding if claim.id != "a0"]
    claims = [claim for claim in book.claims if claim not in pick.sample(running, min(1, len(running)))]
    found = next_turns(replace(book, claims=tuple(claims)), of, NOW)
    return after_turns(replace(book, claims=tuple(claims)), found, of, NOW), list(found.starts)


def test_a_request_for_several_cards_does_not_starve_though_its_repo_holds_and_has_used_the_most():
    for seed in range(20):
        singles = [entry(f"{repo}{n}") for n in range(40) for repo in "bc"]
        book, started = Book((holding("a0", 0), *singles, entry("a1", 2)), used={"a": 1e9}), []
        pick = random.Random(seed)
        while "a1" not in started:
            book, names = serve(book, pool(3), pick)
            started += names
        assert started.index("a1") <= MOST_PASSES


def test_many_repos_take_turns_however_early_one_of_them_submitted():
    repos = "bcdefghijklm"
    of = pool(1, **dict.fromkeys(repos, 1))
    book, served = Book(tuple(entry(f"{repo}{n}") for repo in repos for n in range(20))), Counter()
    for _turn in range(120):
        book, names = serve(book, of, random.Random(0))
        served.update(name[0] for name in names)
        book = replace(book, used=dict(served))
    assert set(served.values()) == {10}
