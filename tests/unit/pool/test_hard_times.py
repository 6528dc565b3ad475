"""The queue while daemons hang, ports are taken, disks fill, members leave and the clock steps."""

import threading
from datetime import timedelta

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access import host as host_module
from ansible_collections.gpugate.host.plugins.module_utils._access.access import Observed
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards.health import LOST_FAULT, CardHealth
from support.fake_pool import BOB, KIND

WEB = ((8888, "tcp"),)


def claims_of(host, containers):
    return sum(event == "claim" for each in containers for event, _reason in host.events(each))


@pytest.mark.parametrize(
    "error",
    [
        "failed to create task for container: mkdir /run/containerd: no space left on device",
        "failed to create task for container: connection error: dial unix containerd.sock: no such file or directory",
        'failed to start shim: exec: "runc": executable file not found in $PATH',
        "something that no engine has said before",
    ],
)
def test_trouble_on_the_host_drops_no_job_and_costs_one_try_at_a_time(host, error):
    hog = host.submit("a", 2)
    jobs = [host.submit("c", queues=True, removes=True, fault=error) for _job in range(5)]
    host.finish(hog)
    for _minute in range(4):
        host.after(seconds=30)
    assert [claims_of(host, [job]) for job in jobs] == [2, 2, 2, 2, 1]
    assert all(error in each["reason"] for each in host.shown()["waiting"])
    for job in jobs:
        job.fault = ""
    host.after(seconds=30)
    for _job in jobs:
        host.finish(*(job for job in jobs if job.is_running))
    assert [len(job.runs) for job in jobs] == [1] * 5


def test_a_job_that_keeps_failing_holds_up_none_of_its_repo(host):
    unlucky = host.submit("c", queues=True, fault="error running hook")
    assert (host.submit("c", queues=True).is_running, len(host.book.waiting), unlucky.runs) == (True, 1, [])


def test_a_free_card_waits_a_moment_for_a_silent_repo_and_then_goes_to_the_next(host):
    host.declare([0], dict.fromkeys("abc", 1))
    hog, frozen, other = (host.submit(repo, queues=True) for repo in "abc")
    hog.stop()
    host.take_turn()
    unanswered = host.tasks.pop()
    assert (host.tasks, host.book.holding, host.again.seconds) == ([], [], pytest.approx(0.4))

    host.after(seconds=0.5)
    assert (other.is_running, claims_of(host, [frozen])) == (True, 0)
    unanswered()
    host.finish(other)
    assert frozen.is_running


def test_jobs_that_want_one_port_wait_with_no_card_and_take_turns(host):
    jobs = [host.submit("a", queues=True, ports=WEB) for _job in range(20)]
    for _second in range(10):
        host.after(seconds=10)
    assert (claims_of(host, jobs), host.submit("b").answer) == (1, "started")
    assert host.shown()["waiting"][0]["reason"] == "its host port 8888/tcp is taken by container a1"
    for number, job in enumerate(jobs, 1):
        assert (job.is_running, claims_of(host, jobs)) == (True, number)
        host.finish(job)


def test_a_queued_start_is_judged_when_its_turn_comes_and_again_until_it_may_go(host):
    hog, job = host.submit("a", 2), host.submit("b", queues=True)
    job.refusal = "/data is no longer open to this repo."
    host.finish(hog)
    assert (claims_of(host, [job]), host.shown()["waiting"][0]["reason"]) == (0, job.refusal.rstrip("."))
    job.refusal = None
    host.after(seconds=30)
    assert job.is_running


def test_the_jobs_of_a_member_who_is_removed_leave_the_queue_unless_the_members_are_unknown(host):
    host.submit("a", 2)
    bobs, alices = host.submit("b", queues=True, uid=BOB), host.submit("b", queues=True)
    members = host.members
    host.members = type("Unreadable", (), {"__getitem__": lambda *_: open("/nonexistent")})()  # noqa: SIM115
    host.settle()
    assert len(host.book.waiting) == 2
    host.members = {**members, "b": members["b"] - {BOB}}
    host.settle()
    assert [claim.id for claim in host.book.waiting] == [alices.id]
    assert host.events(bobs)[-1] == ("dequeue", "bob was removed from repo b")


@pytest.mark.parametrize("hours", [25, -1, -25])
@pytest.mark.parametrize("is_warden_down", [False, True])
def test_a_step_of_the_clock_neither_shortens_nor_lengthens_a_time_limit(host, hours, is_warden_down):
    job = host.submit("a", time="1h")
    host.after(minutes=30)
    host.clock += timedelta(hours=hours)
    if is_warden_down:
        host.start_warden()
    host.after(minutes=29)
    assert job.is_running
    assert host.shown()["claims"][0]["until"] == f"{host.clock + timedelta(minutes=1):%Y-%m-%dT%H:%M:%SZ}"
    host.after(minutes=1)
    assert not job.is_running


def test_a_clock_that_is_wrong_at_boot_stops_no_service(host):
    service = host.submit("a", has_policy=True, time="1h")
    host.after(minutes=30)
    host.reboot()
    host.clock += timedelta(days=3)
    host.after(minutes=29)
    assert service.is_running
    host.after(minutes=1)
    assert not service.is_running


def test_a_time_limit_acts_and_is_logged_once_while_run_is_full(host):
    job = host.submit("a", time="1h", traits={"temper": "ignores"})
    host.fail("write the stops")
    host.after(hours=1)
    host.after(seconds=5)
    assert (job.runs[0].signals, len(host.logged("stop"))) == (["TERM", "KILL"], 1)


def test_many_stops_at_once_take_one_turn(host):
    host.submit("a", 2)
    jobs, writes, answers = [host.submit("b", queues=True) for _job in range(20)], [], []
    host.fault = lambda step: step == "write the book" and writes.append(step)
    askers = [
        threading.Thread(target=lambda j=job: answers.append(host.warden.leave("b", j.id, "bob"))) for job in jobs
    ]
    with host.warden._one_at_a_time:
        for asker in askers:
            asker.start()
        while len(host.warden._tickets) < len(jobs):
            askers[-1].join(0.001)
    for asker in askers:
        asker.join()
    assert (answers, len(writes), host.book.waiting) == ([True] * 20, 1, [])


def test_the_queue_follows_a_rename(host):
    host.submit("a", 2)
    job = host.submit("b", queues=True)
    job.name = "sweep-1"
    host.warden.renamed("b", job.id)
    assert host.shown()["waiting"][0]["container"] == "sweep-1"


def test_a_sick_card_of_the_pool_is_cordoned_in_every_view_under_report(host, monkeypatch):
    host.run(scope=frozenset(), on_unhealthy="report")
    sick = {f"0000:0{n}": CardHealth((card,), (LOST_FAULT,)) for n, card in enumerate(("GPU-a", "GPU-c"))}
    monkeypatch.setattr(host_module, "observe_cards", lambda _folder: Observed(sick))
    decided = host.look().access
    assert [outage and outage.state for outage in map(decided.outage_of, (["GPU-a"], ["GPU-c"]))] == ["cordoned", None]
    assert host.shown()["devices"][0]["unusable"].startswith("is cordoned")
    assert f"{KIND}=0 is cordoned" in host.submit("a", 2).answer


def test_a_turn_that_cannot_be_written_tells_the_member_and_leaves_nothing_behind(host):
    host.fail("write the book", GpugateError("The disk is full."))
    assert host.ask_to_start(host.create("a")) == "The disk is full."
    host.fail(None)
    host.settle()
    assert (host.book.claims, host.open_cards("a")) == ((), set())


def test_those_for_whom_one_account_acts_take_turns_and_leave_the_queue_with_it(host):
    def submit_for(student):
        job = host.create("b", queues=True, uid=BOB)
        host.warden.start("b", job.id, None, BOB, student, by="bob")
        host.settle()
        return job

    host.declare([0], {"b": 1})
    first, again, newcomer, abandoned = map(submit_for, ("ada", "ada", "grace", "zoe"))
    host.warden.leave("b", abandoned.id, "")
    host.after(hours=1)
    host.finish(first)
    assert (again.is_running, newcomer.is_running) == (False, True)
    host.members = {**host.members, "b": host.members["b"] - {BOB}}
    host.settle()
    assert host.events(again)[-1] == ("dequeue", "bob was removed from repo b")
    assert host.events(abandoned)[-1] == ("dequeue", "whoever started it has stopped waiting")
