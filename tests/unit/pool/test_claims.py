"""Claims from their start to their end, through the warden's real entry points."""

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.pool import decision
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from support.fake_pool import BOB, KIND, NO_SUCH_COMMAND

SHARES = {"a": 2, "b": 2, "c": 1}


def test_the_fence_is_open_for_as_long_as_the_claim_and_a_new_start_takes_what_is_free(host):
    first, second = host.submit("a"), host.submit("a")
    assert (first.cards, second.cards, host.open_cards("a")) == ({"GPU-a"}, {"GPU-b"}, {"GPU-a", "GPU-b"})
    assert host.ask_to_start(first) == "running"
    host.finish(first, second)
    assert not (host.open_cards("a") or host.published)
    assert host.ask_to_start(second) == "started"
    assert second.cards == {"GPU-a"}


def test_the_refusal_says_who_holds_the_cards_until_when_and_how_to_queue(host):
    host.submit("a", time="4h")
    host.submit("b")
    assert host.submit("c").answer.splitlines() == [
        f"the pool has no card for {KIND}=any now: it needs 1 card, with none free.",
        f"- {KIND}=0 is held by container a1 of repo a (alice) until 2027-01-01T04:00:00Z",
        f"- {KIND}=1 is held by container b2 of repo b (alice) until it ends",
        "To wait for your turn, add --label gpugate.queue=true. `gpugate queue` shows the queue.",
    ]


def test_what_could_never_be_met_is_refused_at_once_and_the_queue_has_a_limit(host, monkeypatch):
    monkeypatch.setattr(decision, "LONGEST_QUEUE", 2)
    assert "may hold only 1 card" in host.submit("c", 2, queues=True).answer
    answers = [host.submit("c", queues=True).answer for _job in range(4)]
    assert answers[:3] == ["started", "queued", "queued"]
    assert "which is the limit" in answers[3]
    assert host.submit("a", queues=True).answer == "started"


def test_the_warden_takes_no_word_for_whose_container_it_is(host):
    container = host.create("a")
    for repo, name in (("b", container.id), ("a", "../x"), ("a", "f" * 64)):
        with pytest.raises(GpugateError, match="no such container"):
            host.warden.start(repo, name, None, BOB, "bob")
    waiting = [host.submit("c", queues=True) for _job in range(2)][1]
    assert not host.warden.leave("a", waiting.id, "alice")
    assert len(host.book.waiting) == 1


@pytest.mark.parametrize("trouble", ["outside the gate, by mallory", "is drained", "stale spec", "is missing"])
def test_a_card_that_is_not_in_service_is_passed_over_and_comes_back(host, trouble):
    host.cards.take_sample()
    host.pass_time(seconds=10)
    if trouble == "is drained":
        host.drain("GPU-a")
    elif trouble == "stale spec":
        host.cards.misfits = {f"{KIND}=0": "libcuda is missing"}
    elif trouble == "is missing":
        host.spec = {name: nodes for name, nodes in host.spec.items() if name != f"{KIND}=0"}
    else:
        host.cards.outsiders = {"GPU-a"}
    assert host.submit("a").cards == {"GPU-b"}
    assert trouble in host.submit("b").answer
    waiting = host.submit("b", queues=True)
    host.drain()
    host.renumber("GPU-a", "GPU-b", "GPU-c")
    host.cards.misfits, host.cards.outsiders = {}, set()
    host.after(seconds=15)
    assert waiting.cards == {"GPU-a"}


def test_a_restart_keeps_the_cards_and_the_time_limit(host):
    service = host.submit("a", 2, has_policy=True, time="1h")
    waiting = host.submit("b", queues=True)
    service.end()
    host.after(minutes=20)
    service.let_engine_act()
    assert host.ask_to_start(service, restart={"t": "5"}) == "started"
    host.reboot()
    host.drain("GPU-a")
    host.after(minutes=20)
    assert not (service.is_running or waiting.runs)
    host.drain()
    host.settle()
    assert (len(service.runs), service.cards, waiting.runs) == (4, {"GPU-a", "GPU-b"}, [])
    host.after(minutes=20)
    assert "its label gpugate.time is 1h" in host.stop_reasons()["a1"]
    service.let_engine_act()
    host.settle()
    assert waiting.is_running


def test_a_time_limit_holds_between_two_runs_of_a_service_and_on_a_full_disk(host):
    service, job = host.submit("a", has_policy=True, time="1h"), host.submit("b", time="2h")
    service.end()
    host.after(hours=1)
    service.let_engine_act()
    host.settle()
    assert (service.is_running, list(host.stop_reasons()), host.open_cards("a")) == (False, ["a1"], set())
    host.fail("write the book")
    with pytest.raises(GpugateError):
        host.after(hours=1)
    host.tasks.pop()()
    assert not job.is_running


def test_a_change_of_max_time_never_shortens_what_a_job_was_told(host):
    host.declare([0, 1], SHARES, max_seconds=3600)
    job = host.submit("a")
    assert "longer than the pool's max_time, 1h" in host.submit("a", time="2h").answer
    for seconds, until in ((60, "01:00:00"), (7200, "02:00:00")):
        host.declare([0, 1], SHARES, max_seconds=seconds)
        assert host.shown()["claims"][0]["until"] == f"2027-01-01T{until}Z"
    host.after(hours=2)
    assert job.runs[0].signals == ["TERM"]
    assert host.stop_reasons()["a1"].endswith("the pool's max_time is 2h")


class TestIdleCards:
    @pytest.fixture
    def jobs(self, host):
        host.declare([0, 1], SHARES, idle_seconds=1800)
        jobs = host.submit("a"), host.submit("b")
        host.cards.loads = {"GPU-a": 50, "GPU-b": 0, "GPU-c": 0}
        host.after(seconds=0)
        return jobs

    def test_one_is_taken_only_when_somebody_queues_and_only_as_many_as_needed(self, host, jobs):
        host.cards.loads["GPU-a"] = 0
        host.after(minutes=1)
        host.after(hours=1)
        assert "no card" in host.submit("c").answer
        assert host.shown()["claims"][1]["idle_until"] == "2027-01-01T00:30:00Z"
        assert host.submit("c", queues=True).cards == {"GPU-b"}
        assert jobs[0].is_running
        assert "idle since 2027-01-01T00:00:00Z" in host.stop_reasons()["b2"]

    def test_none_is_taken_for_a_job_that_could_not_start_anyway(self, host, jobs):
        host.submit("b", 2, queues=True)
        host.after(hours=1)
        assert all(job.is_running for job in jobs)

    @pytest.mark.parametrize("gap", ["unknown", "busy", "no sample", "no warden"])
    def test_the_count_starts_again_after_anything_but_an_idle_reading(self, host, jobs, gap):
        waiting = host.submit("c", queues=True)
        host.cards.loads["GPU-b"] = {"unknown": None, "busy": 1}.get(gap, 0)
        host.pass_time(minutes=29)
        if gap != "no sample":
            host.cards.take_sample()
        if gap == "no warden":
            host.start_warden()
        host.settle()
        host.cards.loads["GPU-b"] = 0
        host.after(minutes=2)
        assert jobs[1].is_running
        host.after(minutes=30)
        assert waiting.is_running

    def test_the_card_is_looked_at_once_more_before_the_stop(self, host, jobs):
        host.after(hours=1)
        host.pass_time(seconds=10)
        host.cards.loads["GPU-b"] = 99
        host.submit("c", queues=True)
        assert jobs[1].is_running


def test_a_start_that_would_fail_again_leaves_the_queue_and_one_that_may_pass_stays(host):
    hog = host.submit("a", 2)
    broken = host.submit("b", queues=True, fault=NO_SUCH_COMMAND)
    unlucky = host.submit("b", queues=True, fault="error running hook")
    lacking = host.submit("c", queues=True, refusal="repo c has no grant for its other card")
    host.finish(hog)
    assert host.book.left == {broken.id: f"its start failed: {NO_SUCH_COMMAND}"}
    assert [each["container"] for each in host.shown()["waiting"]] == [unlucky.name, lacking.name]
    unlucky.fault = ""
    host.after(seconds=30)
    assert (unlucky.is_running, lacking.runs) == (True, [])
    assert host.submit("a", fault="error running hook").answer == "error running hook"


def test_a_daemon_that_does_not_answer_keeps_a_card_only_where_a_start_may_be_under_way(host):
    hog, job = host.submit("a", 2), host.submit("b", queues=True)
    host.fail("ask a gate")
    host.finish(hog)
    assert [event for event, _reason in host.events(job)] == ["queue"]
    assert "the daemon of repo b does not answer" in host.shown()["waiting"][0]["reason"]
    host.fail("wait for a start")
    host.after(seconds=30)
    host.fail("ask an engine")
    host.after(seconds=30)
    assert len(host.book.holding) == 1
    assert not host.warden.leave("b", job.id, "bob")
    host.fail("nothing")
    host.after(seconds=2)
    assert len(job.runs) == 1


def test_stop_and_rm_leave_the_queue_and_the_audit_log_has_it_all(host):
    hog = host.submit("a", 2)
    stopped, removed, served = (host.submit("b", queues=True, removes=True) for _job in range(3))
    assert host.warden.leave("b", stopped.id, "bob")
    assert "is being removed" in host.ask_to_start(stopped)
    removed.remove()
    host.finish(hog)
    host.finish(served)
    host.after(seconds=2)
    assert (list(host.containers.values()), host.book.claims, host.book.unlogged) == ([hog], (), ())
    assert host.events(stopped)[1:] == [("dequeue", "bob stopped it before its turn")]
    assert host.events(removed)[1:] == [("dequeue", "the container was removed")]
    assert [event for event, _reason in host.events(served)] == ["queue", "claim", "release"]
