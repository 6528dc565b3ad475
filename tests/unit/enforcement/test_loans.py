"""Lending a reserved card with `lent_by`."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.enforce import AccessKeeper
from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from support.cards import NOW

GPU0, GPU1, ALL = (f"nvidia.com/gpu={name}" for name in (0, 1, "all"))
OWNED = Grant("a", GPU0, exclusive=True)


def hour(number):
    return NOW + timedelta(hours=number)


def loan(start=1, until=2, repo="b", device=GPU0, lent_by="a"):
    return Grant(repo, device, True, hour(until), lent_by=lent_by, start=hour(start) if start else None)


def who_has(host, card="GPU-a"):
    return [repo for repo in host.fence if card in host.open_cards(repo)]


@pytest.fixture
def wait(host):
    """Let time pass with only the warden at work, woken as its loop would be."""
    keeper = AccessKeeper(host, host.stop_tasks.append)

    def wait(**span):
        for step in (span, *[{"seconds": 1}] * 3):
            host.pass_time(**step)
            host.let_warden_act(keeper)

    return wait


def test_the_card_goes_to_the_borrower_and_comes_back_with_no_run(host, wait):
    host.run(OWNED, loan(), on_revoke="stop")
    owners = host.start("a", GPU0)
    wait(minutes=59)
    assert (who_has(host), owners.is_running) == (["a"], True)
    assert "from 2027-01-01T01:00:00Z until 2027-01-01T02:00:00Z" in host.admission("a").notices[GPU0]
    assert "has not started" in host.admission("b").refusal(GPU0)

    wait(minutes=1)
    borrowers = host.start("b", GPU0)
    assert (who_has(host), owners.is_running, borrowers.is_running) == (["b"], False, True)
    assert "to repo b until 2027-01-01T02:00:00Z" in host.admission("a").refusal(GPU0)
    assert "until 2027-01-01T02:00:00Z. When the loan ends" in host.admission("b").notices[GPU0]
    assert not host.run(OWNED, loan())["changed"]

    wait(hours=1)
    assert (who_has(host), borrowers.is_running, host.admission("a").notices) == (["a"], False, {})
    assert host.start("a", GPU0)
    assert not host.run(OWNED, loan())["changed"]
    assert [entry["reason"] for entry in host.logged("stop")] == [
        f"repo a lends {GPU0} to repo b until 2027-01-01T02:00:00Z",
        f"its repo's loan of {GPU0} ended at 2027-01-01T02:00:00Z",
    ]
    assert {len(host.logged(event)) for event in ("book", "lend", "borrow", "return", "expire")} == {1}
    assert host.logged("move") == []


def test_under_report_each_end_of_a_loan_waits_for_the_jobs_that_are_on_the_card(host, wait):
    host.run(OWNED, loan())
    owners = host.start("a", GPU0)
    wait(hours=1)
    assert (who_has(host), host.start("a", GPU0), host.start("b", GPU0)) == (["a"], None, None)
    assert f"passes to repo b only once it is empty, and waits for container {owners.name}" in host.let_warden_act()[0]
    owners.is_running = False
    wait(seconds=1)
    borrowers = host.start("b", GPU0)
    wait(hours=1)
    assert (who_has(host), borrowers.reach, host.start("a", GPU0)) == (["b"], borrowers.numbers, None)
    borrowers.is_running = False
    wait(seconds=1)
    assert (who_has(host), owners.signals, borrowers.signals) == (["a"], [], [])


def test_a_loan_that_is_called_back_under_report_leaves_the_ledger_once_its_job_has_ended(host, wait):
    host.run(OWNED, loan(start=None))
    job = host.start("b", GPU0)
    host.run(OWNED)
    assert (who_has(host), host.run(OWNED)["changed"]) == (["b"], False)
    job.is_running = False
    wait(seconds=1)
    assert (who_has(host), len(host.stored()), host.run(OWNED)["changed"]) == (["a"], 1, False)


def test_one_borrower_books_a_card_for_two_weekends(host, wait):
    host.run(OWNED, loan(3, 4), loan(1, 2))
    for holder, start in (("a", "01:00"), ("b", ""), ("a", "03:00"), ("b", ""), ("a", "")):
        assert (who_has(host), host.admission(holder).granted) == ([holder], {GPU0})
        assert not start or f"from 2027-01-01T{start}" in host.admission("b").refusal(GPU0)
        assert not host.run(OWNED, loan(1, 2), loan(3, 4))["changed"]
        wait(hours=1)
    assert "ended at 2027-01-01T04:00" in host.admission("b").refusal(GPU0)


def test_a_run_that_books_a_loan_names_the_jobs_that_its_start_would_stop(host):
    host.run(OWNED, on_revoke="stop")
    job = host.start("a", GPU0)
    (warning,) = host.run(OWNED, loan())["warnings"]
    assert warning.startswith(f"At 2027-01-01T01:00:00Z the warden stops what still runs of container {job.name} ")


def test_a_job_that_cannot_be_stopped_keeps_the_card_from_both(host, wait):
    host.run(OWNED, loan(), on_revoke="stop")
    stuck = host.start("a", GPU0, temper="stuck")
    wait(hours=1)
    assert (who_has(host), host.start("a", GPU0)) == (["a"], None)
    assert "still leaving" in host.admission("b").refusal(GPU0)
    stuck.is_running = False
    wait(seconds=1)
    assert who_has(host) == ["b"]


@pytest.mark.parametrize("edit", [(), (loan(start=5, until=6),)], ids=["removed", "put off"])
def test_a_run_starts_a_loan_and_calls_it_back(host, edit):
    host.run(OWNED, on_revoke="stop")
    host.start("a", GPU0)
    assert len(host.run(OWNED, loan(start=None), check_mode=True)["stopped"]) == 1
    assert len(host.run(OWNED, loan(start=None))["stopped"]) == 1
    host.start("b", GPU0)

    result = host.run(OWNED, *edit)

    assert (len(result["stopped"]), result["failure"], who_has(host)) == (1, None, ["a"])
    assert len(host.stored()) == 1 + len(edit)
    assert not host.run(OWNED, *edit)["changed"]


def test_the_next_borrower_follows_the_first(host, wait):
    host.run(OWNED, loan(None, 1), loan(1, 2, repo="c"), on_revoke="stop")
    first = host.start("b", GPU0)
    host.watch = lambda: who_has(host) in ([], ["b"], ["c"]) or pytest.fail("It went home in between.")
    wait(hours=1)
    assert (who_has(host), first.is_running) == (["c"], False)


def test_lending_one_card_of_all_leaves_the_others_reserved(host):
    everything = (Grant("a", ALL, exclusive=True), Grant("a", GPU1))
    host.run(*everything, on_revoke="stop")
    on_all, on_another = host.start("a", ALL), host.start("a", GPU1)

    host.run(*everything, loan(start=None))

    assert (on_all.is_running, on_another.is_running, host.open_cards("a")) == (False, True, {"GPU-b"})
    with pytest.raises(GpugateError, match="both reach"):
        host.run(*everything, loan(start=None), Grant("c", "nvidia.com/gpu=2"))


def test_a_loan_and_its_owner_stay_with_the_card(host, wait):
    host.run(OWNED, loan(start=None))
    host.renumber("GPU-b", "GPU-a", "GPU-c")
    wait(seconds=1)
    assert "suspended" in host.admission("b").refusal(GPU0)
    host.run(OWNED, loan(start=None), accept_moved=True)
    assert (who_has(host), who_has(host, "GPU-b")) == ([], ["b"])


@pytest.mark.parametrize(
    ("grants", "cause"),
    [
        ((replace(OWNED, exclusive=False), loan()), "has not reserved"),
        ((OWNED, loan(device=GPU1)), "has not reserved"),
        ((OWNED, loan(device=ALL)), "has not reserved"),
        ((replace(OWNED, until=hour(1.5)), loan()), "for the whole loan"),
        ((OWNED, loan(None), loan(repo="c", lent_by="b")), "has not reserved"),
        ((OWNED, loan(1, 3), loan(2, 4)), "overlap in time"),
        ((OWNED, loan(1, 3), loan(2, 4, repo="c", device="nvidia.com/gpu=GPU-a")), "overlap in time"),
    ],
)
def test_what_cannot_be_lent_is_refused(host, grants, cause):
    with pytest.raises(GpugateError, match=cause):
        host.run(*grants)
    assert host.stored() == set()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")])
def test_a_ledger_that_is_lost_and_written_anew_harms_no_borrower(host, damage):
    host.run(OWNED, loan(start=None), on_revoke="stop")
    job = host.start("b", GPU0)
    host.watch = lambda: (job.reach, job.signals) == (job.numbers, []) or pytest.fail("The job was harmed.")
    damage(host.ledger.path)
    host.let_warden_act()
    assert (host.start("a", GPU0), host.start("b", GPU0)) == (None, None)
    host.ledger.path.unlink(missing_ok=True)
    host.run(OWNED, loan(start=None), on_revoke="stop")
    assert (who_has(host), host.admission("b").granted) == (["b"], {GPU0})
