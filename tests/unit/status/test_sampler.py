"""When the warden asks the drivers, and what it publishes."""

import select
import shutil
import stat
from concurrent.futures import Future

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards import sample as published
from ansible_collections.gpugate.host.plugins.module_utils._cards.gpu import Gpu
from ansible_collections.gpugate.host.plugins.module_utils._cards.load import Reading
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import Job, Load, Process
from ansible_collections.gpugate.host.plugins.module_utils._report.sampler import Sampler
from support.load import IDLE, card, holdings, reading, sample
from support.status import holder


class Rig:
    """Takes a turn only when the last one has asked for it."""

    def __init__(self, host):
        self.now, self.asked, self.heard, self.answer = 1000, [], [], reading(IDLE, IDLE)
        self.holdings = holdings(host.live.card_map)
        self.sampler = Sampler(self.heard.append, self.holdings, self._ask, lambda: self.now)
        self.turns, self._due, self._readable = 0, 0, []

    def _ask(self):
        self.asked.append(self.now - 1000)
        question = Future()
        if self.answer:
            question.set_result(self.answer)
        return question

    def run(self, seconds, wanted=False):
        for _second in range(seconds):
            if wanted:
                published.request_sample()
            if self.now >= self._due or select.select(self._readable, [], [], 0)[0]:
                again = self.sampler.take_turn(Changes(check_mode=False))
                self.turns, self._due, self._readable = self.turns + 1, self.now + again.seconds, again.readable
            self.now += 1

    def end_job(self):
        self.holdings.holders, self.holdings.has_changed, self._due = [], True, self.now

    def start_job(self):
        self.holdings.holders, self.holdings.has_changed = [holder("alpha", "train", "GPU-0")], True
        self.holdings.accounts = {"0" * 64: "alice"}
        self._due = self.now


@pytest.fixture
def rig(host):
    return Rig(host)


def test_idle_cards_are_left_in_peace_and_a_new_job_is_seen_at_once(rig):
    rig.run(100)
    rig.start_job()
    rig.run(40)
    assert rig.asked == [0, 60, 100, 115, 130]
    assert rig.heard == [rig.answer.gpus] * 5


def test_an_idle_host_gets_a_few_turns_a_minute(rig):
    rig.run(600)
    assert rig.turns < 80


def test_a_container_whose_cgroup_was_still_empty_is_seen_a_second_later(rig):
    rig.run(20)
    rig.sampler.take_turn(Changes(check_mode=False))
    rig.start_job()
    rig.now += 1
    rig.run(1)
    assert len(published.read_sample().cards[0].jobs) == 1


def test_a_full_run_stops_no_question_and_the_sample_is_published_once_there_is_room(rig):
    obstacle = published.sample_file().with_name(".sample.json.new")
    obstacle.mkdir(parents=True)
    rig.run(70)
    assert (published.read_sample(), len(rig.heard)) == (None, 2)
    obstacle.rmdir()
    rig.run(15)
    assert (published.read_sample(), len(rig.heard)) == (rig.sampler.sample, 2)


def test_the_drivers_rest_however_often_members_ask(rig):
    rig.run(10, wanted=True)
    assert rig.asked == [0, 4, 8]


def test_the_sample_names_the_repo_the_container_and_the_account(rig):
    inside, outside = Process(7, 10, repo="alpha", container_id="0" * 64), Process(8, 20, account="carol")
    rig.answer = reading(Load(90, processes=(inside, outside, Process(9, is_graphics=True))), IDLE)
    rig.start_job()
    rig.run(2)
    first = published.read_sample().card("GPU-0 MIG-a")
    assert published.read_sample() == rig.sampler.sample
    assert (first.device, first.jobs) == ("nvidia.com/gpu=0", (Job("alpha", "train", "0" * 64, "alice", ("GPU-0",)),))
    assert (first.load.processes[0].container, first.load.processes[0].account) == ("train", "alice")
    assert first.load.outsiders == [outside]


@pytest.mark.parametrize("answered_once", [True, False])
def test_a_hung_driver_is_asked_once_and_its_cards_are_unknown_and_still_held(rig, answered_once):
    rig.run(10 * answered_once)
    rig.answer, rig.asked = None, []
    rig.start_job()
    rig.run(300, wanted=True)
    found = published.read_sample()
    assert len(rig.asked) == 1
    assert [(each.state, each.load, len(each.jobs)) for each in found.cards] == [
        ("driver_broken", Load(), 1),
        ("driver_broken", Load(), 0),
    ]
    assert rig.now - found.uptime < published.STALE_SECONDS
    assert "no answer" in found.problems[0]


def test_a_late_failure_that_names_no_card_is_fresh_and_forgets_none(rig):
    rig.run(10)
    rig.answer = None
    rig.start_job()
    rig.run(59)
    rig.sampler.question.set_result(Reading((Gpu("nvidia", "NVIDIA GPU", "driver_broken"),), ("It is broken.",)))
    rig.run(1)
    found = published.read_sample()
    assert [(each.state, len(each.jobs)) for each in found.cards] == [("driver_broken", 1), ("driver_broken", 0)]
    assert rig.now - found.uptime < 5


def test_holders_that_cannot_be_read_are_unknown(rig):
    rig.holdings.holders = None
    rig.run(2)
    assert published.read_sample().cards[0].jobs is None


def test_a_reader_knows_an_old_sample_and_a_damaged_one(host):
    assert published.fresh_sample(60) is None
    published.write_sample(sample(card(0), age=600))
    assert published.read_sample().is_stale()
    published.sample_file().write_text('{"format": 1}')
    with pytest.raises(GpugateError, match="writes it anew"):
        published.read_sample()


def test_any_account_can_ask_for_a_sample_even_after_run_was_tidied(rig):
    for asked in (2, 3):
        assert not published.request_sample()
        rig.run(20)
        assert published.read_sample() == rig.sampler.sample
        assert stat.S_IMODE(published.request_pipe().stat().st_mode) == 0o622
        assert published.request_sample()
        rig.run(2)
        assert len(rig.asked) == asked
        shutil.rmtree(published.request_pipe().parent)


@pytest.mark.parametrize(("lingering", "meanwhile"), [(Load(100, 0, processes=()), None), (Load(0, 9000), "is still")])
def test_what_a_job_leaves_behind_is_a_problem_only_if_it_stays(rig, host, gpugate, lingering, meanwhile):
    rig.answer = reading(lingering, IDLE)
    rig.start_job()
    rig.run(20)
    rig.end_job()
    for _second in range(8):
        rig.run(1)
        why = rig.sampler.sample.cards[0].why_not_free()
        assert (why and why[:8], rig.sampler.sample.problems) == (meanwhile, ())
    rig.run(7)
    (problem,) = rig.sampler.sample.problems
    assert problem == f"The card nvidia.com/gpu=0 {rig.sampler.sample.cards[0].why_not_free()}"
    published.write_sample(sample(*rig.sampler.sample.cards))
    assert problem in gpugate("list")
    rig.answer = reading(IDLE, IDLE)
    rig.run(16)
    assert (rig.sampler.sample.cards[0].why_not_free(), rig.sampler.sample.problems) == (None, ())
