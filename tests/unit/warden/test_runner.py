"""The runner, with real inotify and a clock that only the tests move."""

import logging
import shutil
import threading

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.duty import Again, Bell
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._system.inotify import Inotify
from ansible_collections.gpugate.host.plugins.module_utils._warden.runner import Runner

NEVER = 10**6


class Bench:
    """One duty, whose turns run in the test's own thread. `answer` is what it returns, raises or calls."""

    def __init__(self):
        self.now, self.turns, self.answer, self.has_threads = 0.0, 0, Again(NEVER), True
        self.runner = Runner(lambda: self.now, self._spawn)
        self.runner.keep({"duty": self._duty})

    def _spawn(self, work):
        if not self.has_threads:
            raise RuntimeError("can't start new thread")
        work()

    def _duty(self, changes):
        self.turns += 1
        if isinstance(self.answer, Exception):
            raise self.answer.with_traceback(None)
        return self.answer(changes) if callable(self.answer) else self.answer

    def turns_after(self, seconds=0):
        self.now, before = self.now + seconds, self.turns
        for _round in range(10):
            self.runner.run_once(0)
        return self.turns - before

    def settle_on(self, answer):
        self.answer = answer
        self.turns_after(NEVER)
        assert self.turns_after() == 0


@pytest.fixture
def bench():
    return Bench()


def test_a_turn_comes_at_once_and_then_when_the_duty_says(bench):
    bench.answer = Again(5)
    assert [bench.turns_after(seconds) for seconds in (0, 4, 1, 100)] == [1, 0, 1, 1]


@pytest.mark.parametrize("error", [GpugateError("no"), OSError("no"), KeyError("no")])
def test_a_failing_duty_backs_off_is_logged_once_and_starts_afresh(bench, caplog, error):
    bench.answer = error
    pauses = (0, 1, 1, 1, 4, 1, 9, 1, 10)
    assert [bench.turns_after(seconds) for seconds in pauses] == [1, 1, 0, 1, 0, 1, 0, 1, 1]
    assert len(caplog.records) == 1
    assert ("Traceback" in caplog.text) is isinstance(error, KeyError)
    bench.settle_on(Again(5))
    bench.answer = error
    assert [bench.turns_after(5), bench.turns_after(1), len(caplog.records)] == [1, 1, 2]


def test_each_action_is_logged_and_a_warning_only_when_it_is_news(bench, caplog):
    def duty(changes):
        changes.do("mend it", int)
        changes.warnings += warnings
        return Again(1)

    caplog.set_level(logging.INFO)
    bench.answer, warnings = duty, []
    for said in (["a", "a"], ["a", "b"], [], ["a"]):
        warnings[:] = said
        bench.turns_after(1)
    assert [each for each in caplog.messages if each != "duty: mend it."] == ["a", "b", "a"]
    assert caplog.messages.count("duty: mend it.") == 4


def test_a_file_calls_its_watcher_and_its_neighbour_does_not(bench, tmp_path):
    file = tmp_path / "file"
    bench.settle_on(Again(NEVER, files=[file]))
    (tmp_path / "other").touch()
    assert bench.turns_after() == 0
    for change in (file.touch, lambda: file.chmod(0o600), lambda: (tmp_path / "other").replace(file), file.unlink):
        change()
        assert bench.turns_after() == 1


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda folder: folder.rename(folder.with_name("old"))])
def test_a_folder_is_followed_before_it_exists_and_after_it_is_replaced(bench, tmp_path, remove):
    folder = tmp_path / "a/b"
    bench.settle_on(Again(NEVER, folders=[folder]))
    for change in (folder.parent.mkdir, folder.mkdir, lambda: remove(folder), folder.mkdir, (folder / "file").touch):
        change()
        assert bench.turns_after() > 0
    assert bench.turns_after() == 0


@pytest.mark.parametrize("before", ["a rest", "a failure", "no watch"])
def test_a_change_during_a_turn_is_not_missed(bench, tmp_path, before):
    def duty(_changes):
        seen.append((tmp_path / "file").exists())
        if not seen[-1]:
            (tmp_path / "file").touch()
            bench.runner.run_once(0)
        return again

    seen, again = [], Again(NEVER, folders=[tmp_path])
    bench.settle_on(Again(NEVER) if before == "no watch" else again)
    if before == "a failure":
        bench.settle_on(GpugateError("no"))
    bench.answer = duty
    bench.turns_after(NEVER)
    assert seen == [False, True]


def test_a_failing_duty_is_not_hurried_by_events(bench, tmp_path):
    bell = Bell()
    bench.settle_on(Again(NEVER, folders=[tmp_path], readable=[bell]))
    bench.settle_on(GpugateError("no"))
    (tmp_path / "file").touch()
    bell.ring()
    assert (bench.turns_after(), bench.turns_after(1)) == (0, 1)


def test_a_burst_costs_one_turn_once_it_has_had_time_to_settle(bench, tmp_path):
    bell = Bell()
    bench.settle_on(lambda _changes: bell.clear() or Again(NEVER, [tmp_path], readable=[bell], settle_seconds=2))
    bench.turns_after(2)
    for sign in (bell.ring, (tmp_path / "file").touch):
        sign()
        assert (bench.turns_after(), bench.turns_after(1)) == (0, 0)
        sign()
        assert (bench.turns_after(), bench.turns_after(1), bench.turns_after(5)) == (0, 1, 0)


def test_two_duties_can_wait_for_the_same_things_and_one_can_leave(bench, tmp_path):
    bell, others = Bell(), []
    again = Again(NEVER, [tmp_path], readable=[bell])
    bench.runner.keep({"other": lambda _changes: others.append(bell.clear()) or again})
    bench.settle_on(again)
    others.clear()
    bell.ring()
    assert (bench.turns_after(), len(others)) == (1, 1)
    bench.runner.dismiss(["other"])
    bench.turns_after()
    (tmp_path / "file").touch()
    assert (bench.turns_after(), len(others)) == (1, 1)


def test_a_duty_that_is_dismissed_in_its_turn_gets_no_other(bench, tmp_path):
    bench.answer = lambda _changes: bench.runner.dismiss(["duty"]) or Again(0, [tmp_path])
    assert (bench.turns_after(), bench.turns_after(NEVER)) == (1, 0)


def test_where_the_kernel_gives_no_watch_a_duty_looks_every_second(bench, tmp_path, monkeypatch):
    monkeypatch.setattr(Inotify, "watch", lambda *_arguments: None)
    bench.settle_on(Again(NEVER, [tmp_path]))
    assert bench.turns_after(1) == 1


def test_a_shortage_of_threads_only_puts_a_turn_off(bench, caplog):
    bench.has_threads = False
    assert (bench.turns_after(), bench.turns_after(1), len(caplog.records)) == (0, 0, 1)
    bench.has_threads = True
    assert bench.turns_after(2) == 1


@pytest.mark.parametrize("place", ["its turn", "the watching of its folder"])
def test_a_duty_that_hangs_stalls_no_other_and_is_not_started_twice(monkeypatch, tmp_path, place):
    def hang(*_arguments):
        hangs.append(threading.current_thread())
        assert hangs[-1] is not threading.main_thread()
        is_over.wait()

    def stuck(_changes):
        if place == "its turn":
            hang()
        return Again(0, [tmp_path])

    hangs, turns, is_over, runner = [], [], threading.Event(), Runner()
    monkeypatch.setattr(Inotify, "watch", hang)
    runner.keep({"stuck": stuck, "other": lambda _changes: turns.append(len(hangs)) or Again(0)})
    try:
        while turns.count(1) < 20:
            runner.run_once(10)
        assert len(hangs) == 1
    finally:
        is_over.set()
