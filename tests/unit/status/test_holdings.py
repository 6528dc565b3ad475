"""What the warden tells members about who holds the cards."""

import threading

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.holders import Holder
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.stored import HostConfig, RepoConfig
from ansible_collections.gpugate.host.plugins.module_utils._report import holdings

CONFIG = HostConfig(repos={"alpha": RepoConfig(0)})
TRAIN = Holder("alpha", "train", "a" * 64, ("nvidia.com/gpu=0",), frozenset({"GPU-0"}), frozenset({"/dev/char/1:1"}), 7)


@pytest.fixture
def running(tmp_path, monkeypatch):
    """The starts of the running containers, by id. Only TRAIN has a card."""
    starts = {TRAIN.id: TRAIN.start, "b" * 64: 8}
    monkeypatch.setattr(paths, "RUN_DIR", tmp_path)
    (tmp_path / "load").mkdir()
    monkeypatch.setattr(holdings.cgroups, "containers", lambda _repo: dict(starts))
    monkeypatch.setattr(holdings, "read_host_config", lambda: CONFIG)
    monkeypatch.setattr(holdings, "read_live_devices", lambda: None)
    monkeypatch.setattr(holdings, "find_holders", lambda *_: [TRAIN])
    monkeypatch.setattr(holdings, "started_by", lambda *_: "alice")
    return starts


def look():
    holdings.HolderWatch().update(thoroughly=False)


def test_a_member_learns_what_the_warden_saw_and_not_of_a_job_that_has_ended_since(running):
    look()
    assert holdings.told_holders(CONFIG, 0) == [TRAIN]
    del running[TRAIN.id]
    assert holdings.told_holders(CONFIG, 0) == []


def test_a_start_that_the_warden_has_not_seen_is_waited_for_and_never_taken_for_one_with_no_card(running):
    look()
    running["b" * 64] = 9
    with pytest.raises(GpugateError, match="who holds the cards is unknown"):
        holdings.told_holders(CONFIG, 0)
    threading.Timer(0.2, look).start()
    assert holdings.told_holders(CONFIG, 30) == [TRAIN]


def test_with_no_container_a_member_needs_no_warden(running):
    running.clear()
    assert holdings.told_holders(CONFIG, 0) == []
