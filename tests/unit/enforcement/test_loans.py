"""Lending a reserved card with `lent_by`."""

import json
import zipfile
from dataclasses import replace
from datetime import timedelta

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.admission import read_admission
from ansible_collections.gpugate.host.plugins.module_utils._access.enforce import enforce_revocations
from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.host import Host
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._warden.grants import GrantKeeper
from support.cards import NOW

GPU0, GPU1, ALL = (f"nvidia.com/gpu={name}" for name in (0, 1, "all"))
OWNED = Grant("a", GPU0, exclusive=True)


def hour(number):
    return NOW + timedelta(hours=number)


def loan(start=1, until=2, repo="b", device=GPU0, lent_by="a"):
    return Grant(repo, device, True, hour(until), lent_by=lent_by, start=hour(start) if start else None)


def admission(host, repo):
    return read_admission(host.ledger.path, repo, host.clock)


def who_has(host, card="GPU-a"):
    return [repo for repo in host.fence if card in host.open_cards(repo)]


@pytest.fixture
def wait(host):
    """Let time pass with only the warden at work, woken as its loop would be."""
    keeper = GrantKeeper(host)

    def wait(**span):
        for step in (span, *[{"seconds": 1}] * 3):
            host.pass_time(**step)
            if keeper.take_turn():
                enforce_revocations(host)

    return wait


def test_the_card_goes_to_the_borrower_and_comes_back_with_no_run(host, wait):
    host.run(OWNED, loan(), on_revoke="stop")
    owners = host.start("a", GPU0)
    wait(minutes=59)
    assert (who_has(host), owners.is_running) == (["a"], True)
    assert "from 2027-01-01T01:00:00Z until 2027-01-01T02:00:00Z" in admission(host, "a").notices[GPU0]
    assert "has not started" in admission(host, "b").refusal(GPU0)

    wait(minutes=1)
    borrowers = host.start("b", GPU0)
    assert (who_has(host), owners.is_running, borrowers.is_running) == (["b"], False, True)
    assert "to repo b until 2027-01-01T02:00:00Z" in admission(host, "a").refusal(GPU0)
    assert "until 2027-01-01T02:00:00Z. When the loan ends" in admission(host, "b").notices[GPU0]
    assert not host.run(OWNED, loan())["changed"]

    wait(hours=1)
    assert (who_has(host), borrowers.is_running, admission(host, "a").notices) == (["a"], False, {})
    assert host.start("a", GPU0)
    assert not host.run(OWNED, loan())["changed"]
    assert [entry["reason"] for entry in host.logged("stop")] == [
        f"repo a lends {GPU0} to repo b until 2027-01-01T02:00:00Z",
        f"its repo's loan of {GPU0} ended at 2027-01-01T02:00:00Z",
    ]
    assert {len(host.logged(event)) for event in ("book", "lend", "borrow", "return", "expire")} == {1}
    assert host.logged("move") == []


def test_under_report_a_job_is_fenced_off_and_holds_nobody_up(host, wait):
    host.run(OWNED, loan())
    owners = host.start("a", GPU0)
    wait(hours=1)
    assert (who_has(host), owners.is_running, [h.repo for h in enforce_revocations(host)]) == (["b"], True, ["a"])
    wait(hours=1)
    assert (who_has(host), owners.signals) == (["a"], [])


def test_a_job_that_cannot_be_stopped_keeps_the_card_from_both(host, wait):
    host.run(OWNED, loan(), on_revoke="stop")
    stuck = host.start("a", GPU0, temper="stuck")
    wait(hours=1)
    assert who_has(host) == []
    assert "still leaving" in admission(host, "b").refusal(GPU0)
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
    assert "suspended" in admission(host, "b").refusal(GPU0)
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
        ((OWNED, loan(1, 3), loan(2, 4, repo="c", device="nvidia.com/gpu=GPU-a")), "overlap in time"),
    ],
)
def test_what_cannot_be_lent_is_refused(host, grants, cause):
    with pytest.raises(GpugateError, match=cause):
        host.run(*grants)
    assert host.stored() == set()


def test_an_older_program_sees_the_card_with_its_owner(host):
    host.run(OWNED)
    before = json.loads(host.ledger.path.read_text())["grants"]
    host.run(OWNED, loan(start=None))
    assert json.loads(host.ledger.path.read_text())["grants"] == before


def test_no_loan_is_recorded_for_programs_that_would_not_end_it(host, tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "AGENT_PROGRAM", tmp_path / "agent.pyz")
    monkeypatch.setattr(type(host), "knows_loans", Host.knows_loans)
    with zipfile.ZipFile(paths.AGENT_PROGRAM, "w") as archive:
        archive.writestr("gpugate/_grants/store.py", "")
    with pytest.raises(GpugateError, match=r"site\.yml upgrades them"):
        host.run(OWNED, loan())
    assert "too old" in host.run(OWNED, loan(), check_mode=True)["warnings"][0]


def test_damaged_loans_start_nothing_and_harm_no_job(host):
    host.run(OWNED, loan(start=None), on_revoke="stop")
    job = host.start("b", GPU0)
    host.ledger.path.with_name("loans.json").write_text('{"format": 1}')
    host.let_warden_act()
    assert (job.is_running, who_has(host)) == (True, ["b"])
    assert "loans.json is unreadable" in admission(host, "a").refusal(GPU0)
