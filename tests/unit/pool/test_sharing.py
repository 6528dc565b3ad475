"""Choosing a card, parts of one, and borrowing, through the warden on a fake host."""

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from support.fake_host import CARDS
from support.fake_pool import BOB, KIND

BORROWS = {"preemptible": "true"}
LENT = Grant("a", f"{KIND}=2", exclusive=True, lend_idle=True)


def test_a_job_gets_the_smallest_card_that_meets_its_wish_and_holds_up_no_other_sort(host):
    host.declare([0, 2], {"a": 2, "b": 2})
    assert host.submit("a", labels={"min-memory": "48G"}).cards == {CARDS[2]}
    waits = host.submit("b", queues=True, labels={"model": "l40s"})
    assert host.submit("b", queues=True).cards == {CARDS[0]}
    assert not waits.runs
    refusal = host.submit("a", queues=True, labels={"min-memory": "96G"}).answer
    assert "no card of at least 96G. It has 1 x A100-SXM4-80GB of 80G, 1 x L40S" in refusal


def test_one_person_s_sweep_does_not_shut_out_a_team_mate(host):
    sweep = [host.submit("a", queues=True) for _job in range(5)]
    mate = host.submit("a", queues=True, uid=BOB)
    host.finish(sweep[0])
    assert mate.is_running
    host.declare([0, 1], {"a": 2}, per_person={"a": 1})
    host.finish(mate)
    assert [job.is_running for job in sweep] == [False, True, False, False, False]
    assert host.shown()["waiting"][0]["reason"] == "alice may hold 1 card of the pool, and holds 1"


def test_a_short_job_fills_the_gap_before_a_large_one_whose_start_is_known(host):
    first = host.submit("a", time="2h")
    large = host.submit("b", 2, queues=True)
    long, short = host.submit("c", queues=True, time="3h"), host.submit("c", queues=True, time="1h")
    assert (long.is_running, short.is_running) == (False, True)
    promised = host.shown()["waiting"][0]["starts_by"]
    assert promised > host.shown()["claims"][0]["until"]
    host.after(hours=2)
    assert (first.is_running, large.is_running) == (False, True)
    assert host.shown()["claims"][0]["since"] <= promised


def test_parts_fill_one_card_before_the_next_and_count_against_the_share_by_size(host):
    host.cards.capping = {CARDS[0]}
    parts = [host.submit(repo, queues=True, labels={"part": "30G"}) for repo in "cbccc"]
    assert [job.is_running and job.cards for job in parts] == [{CARDS[0]}, {CARDS[0]}, {CARDS[1]}, False, False]
    assert [host.caps[job.id] for job in parts[:3]] == [CARDS[0], CARDS[0], None]
    assert "none free" in host.submit("a").answer
    host.finish(parts[0])
    assert (host.open_cards("b"), parts[1].is_running) == ({CARDS[0]}, True)


def test_only_the_container_that_stays_over_its_part_is_stopped(host):
    greedy, brief, modest = (host.submit("a", labels={"part": "10G"}) for _job in range(3))
    host.cards.memory = {greedy.id: 11000, brief.id: 30000, modest.id: 10240}
    host.after(seconds=1)
    host.cards.memory[brief.id] = 500
    host.after(seconds=20)
    assert greedy.is_running
    host.after(seconds=20)
    assert [job.is_running for job in (greedy, brief, modest)] == [False, True, True]
    assert "more than its part" in host.stop_reasons()[greedy.name]


@pytest.mark.parametrize("removes", [False, True])
def test_a_borrower_beyond_its_share_gives_way_and_queues_again(host, removes):
    own = host.submit("c")
    borrower = host.submit("c", labels=BORROWS, removes=removes)
    reach = []
    host.before_signal = lambda run, _name: reach.append(run.reach == run.numbers)
    regular = host.submit("a")
    assert (regular.is_running, borrower.is_running, set(reach)) == (True, False, {True})
    borrower.let_engine_act()
    host.finish(regular, own)
    assert (len(borrower.runs), borrower.is_running) == (2, True)
    used = host.book.used
    host.after(hours=1)
    host.finish(borrower)
    assert host.book.used.get("c", 0) <= used.get("c", 0)
    assert (borrower.id in host.containers) is not removes


def test_a_reservation_is_lent_only_to_borrowers_and_only_while_its_owner_leaves_it(host):
    host.declare([0], {"b": 2}, LENT)
    host.after(minutes=1)
    host.submit("b")
    assert "none free" in host.submit("b").answer
    borrower = host.submit("c", labels=BORROWS)
    assert borrower.cards == {CARDS[2]}
    assert LENT.device in host.own_specs["a"].names, "a restart policy could start beside the borrower"

    owner = host.create("a", other_names=(LENT.device,))
    assert not host.warden.want("a", owner.id)
    host.settle()
    assert host.warden.want("a", owner.id)
    assert (borrower.is_running, host.open_cards("c")) == (False, set())
    job = host.start_past_the_gate("a", LENT.device)
    host.after(minutes=1)
    assert (job.is_running, borrower.is_running) == (True, False)
    borrower.let_engine_act()
    job.is_running = False
    host.after(minutes=1)
    assert borrower.is_running


def test_the_time_that_a_borrower_has_run_is_no_part_of_its_wait(host):
    host.submit("c")
    host.submit("c", labels=BORROWS)
    host.after(hours=5)
    host.submit("a")
    (entry,) = host.book.waiting
    assert (host.now() - entry.asked_at).total_seconds() < 300


def test_a_borrower_queues_again_when_the_card_is_no_longer_lent(host):
    host.declare([], {}, LENT)
    host.after(minutes=1)
    borrower = host.submit("c", labels=BORROWS)
    host.declare([], {}, Grant("a", LENT.device, exclusive=True))
    host.after(seconds=1)
    assert (borrower.is_running, host.open_cards("c")) == (False, set())
    assert [each["container"] for each in host.shown()["waiting"]] == [borrower.name]
