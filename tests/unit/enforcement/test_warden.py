import errno
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.admission import read_admission
from ansible_collections.gpugate.host.plugins.module_utils._access.enforce import AccessKeeper
from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.host import CLOSED
from support.cards import NOW

GPU0, GPU1 = "nvidia.com/gpu=0", "nvidia.com/gpu=1"
LOAN = Grant("a", GPU0, exclusive=True, until=NOW + timedelta(seconds=30))


@pytest.fixture
def job(host):
    host.run(LOAN, Grant("b", GPU1), on_revoke="stop")
    return host.start("a", GPU0)


def test_the_warden_rests_until_a_loan_ends_and_then_stops_its_job(host, job):
    keeper = AccessKeeper(host, host.stop_tasks.append)
    for _turn in range(2):
        host.let_warden_act(keeper)
    host.pass_time(seconds=29.5)
    host.fail("list the containers", AssertionError("Nothing has changed, and yet it looked."))
    host.let_warden_act(keeper)
    assert (host.again.seconds, job.is_running) == (0.5, True)

    host.fail(None)
    host.pass_time(seconds=0.5)
    host.let_warden_act(keeper)

    assert (host.open_cards("a"), job.is_running, len(host.logged("expire"))) == (set(), False, 1)
    assert host.logged("stop")[0]["reason"] == f"its repo's loan of {GPU0} ended at 2027-01-01T00:00:30Z"


@pytest.mark.parametrize("full", [("ledger", "audit log"), ("stops",), ("ledger", "audit log", "stops")])
def test_a_full_disk_puts_off_no_stop_and_loses_no_record(host, job, full):
    host.full = full
    host.pass_time(minutes=1)
    host.let_warden_act()
    assert (host.open_cards("a"), job.signals) == (set(), ["TERM"])

    host.full = ()
    host.let_warden_act()
    host.let_warden_act()
    assert [entry["container"] for entry in host.logged("stop")] == [job.name]


def test_one_jobs_grace_period_delays_no_other_stop(host):
    host.run(LOAN, replace(LOAN, owner="b", device=GPU1, until=LOAN.until + timedelta(seconds=5)), on_revoke="stop")
    slow, other = host.start("a", GPU0, temper="ignores"), host.start("b", GPU1)
    keeper = AccessKeeper(host, host.stop_tasks.append)

    def meanwhile():
        host.during_wait = lambda: None
        host.pass_time(seconds=5)
        host.let_warden_act(keeper)
        assert (slow.signals, other.is_running, host.open_cards("b")) == (["TERM"], False, set())

    host.during_wait = meanwhile
    host.pass_time(seconds=30)
    host.let_warden_act(keeper)
    assert (slow.signals, other.signals) == (["TERM", "KILL"], ["TERM"])


@pytest.mark.parametrize("step", ["read the devices", "list the containers", "read the fences"])
def test_a_look_that_fails_closes_no_fence_and_is_tried_again(host, job, step):
    keeper, fences = AccessKeeper(host, host.stop_tasks.append), dict(host.fence)
    host.fail(step)
    assert ([step in each for each in host.let_warden_act(keeper)], host.fence) == ([True], fences)
    host.fail(None)
    host.fence["b"] = CLOSED
    assert (host.let_warden_act(keeper), host.fence) == ([], fences)


def test_a_shortage_of_memory_is_no_damage_to_the_ledger(host, job, monkeypatch):
    def fail(*_arguments, **_options):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr(Path, "read_text", fail)
    host.let_warden_act()
    assert job.reach == job.numbers


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")])
def test_a_ledger_that_is_damaged_or_gone_closes_each_fence_behind_its_jobs(host, job, damage):
    damage(host.ledger.path)
    host.let_warden_act()
    assert (job.reach, job.signals, host.fence["b"]) == (job.numbers, [], CLOSED)
    assert host.start_past_the_gate("a", GPU0) is None
    job.is_running = False
    host.let_warden_act()
    assert set(host.fence.values()) == {CLOSED}


def test_a_job_whose_nodes_come_to_lead_to_another_repos_reservation_is_fenced_off_it(host, job):
    moved = host.start("b", GPU1)
    # As after a reload of the driver: the numbers that it was given are now those of the other card.
    moved.numbers, host.fence["b"] = job.numbers, host.fence["a"]
    host.let_warden_act()
    assert (host.open_cards("b"), moved.signals) == ({"GPU-b"}, [])


@pytest.mark.parametrize("cards", [(), ("GPU-c", "GPU-a", "GPU-b"), ("GPU-b", "GPU-a")])
def test_a_change_of_specs_takes_no_card_from_a_running_job(host, job, cards):
    shared = host.start("b", GPU1)
    host.renumber(*cards)
    host.let_warden_act()
    assert [(each.reach, each.signals) for each in (job, shared)] == [(job.numbers, []), (shared.numbers, [])]
    assert host.start("a", GPU0) is None


def test_a_job_whose_shared_grant_moved_away_is_named_and_left_running(host, job):
    shared = host.start("b", GPU1)
    host.renumber("GPU-a", "GPU-c")
    (warning,) = host.run(LOAN, Grant("b", GPU1))["warnings"]
    assert (f"The hardware has changed, and container {shared.name}" in warning, shared.signals) == (True, [])


def test_a_fence_that_somebody_lifted_comes_back_in_one_step(host, job):
    fence, host.fence["a"] = host.fence["a"], frozenset()
    seen = set()
    host.watch = lambda: seen.add(host.fence["a"])
    host.let_warden_act()
    assert seen == {frozenset(), fence}


def test_a_loan_that_a_wrong_clock_ended_says_so_everywhere_and_can_be_restored(host, job):
    host.pass_time(days=3000)
    host.let_warden_act()
    host.pass_time(days=-3000)

    refusal = read_admission(host.ledger.path, "a", host.clock).refusal(GPU0)
    for message in (host.run(LOAN)["warnings"][0], refusal, host.let_warden_act()[0]):
        assert "the host's clock was ahead" in message
        assert "move its `until` by a minute" in message

    assert host.run(Grant("a", GPU0, True, LOAN.until + timedelta(minutes=1)))["warnings"] == []
    assert host.open_cards("a") == {"GPU-a"}


def test_serial_numbers_go_on_in_a_rotated_audit_log(host, job):
    host.run(Grant("b", GPU1))
    (stop,) = host.logged("stop")
    host.ledger.log.rename(host.ledger.log.with_name("audit.log.1"))
    host.run()
    assert host.logged("revoke")[-1]["serial"] == stop["serial"] + 1
