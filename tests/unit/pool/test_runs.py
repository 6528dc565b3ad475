"""Runs that change the pool under its claims, and damage to its files."""

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from support.fake_pool import KIND

SHARES = {"a": 2, "b": 2, "c": 1}


def test_a_run_that_changes_nothing_or_only_names_spares_every_claim(host):
    job = host.submit("a").runs[0]
    host.watch = lambda: job.reach == job.numbers or pytest.fail("the fence closed")
    assert not host.declare([0, 1], SHARES)["changed"]
    assert not host.declare(["GPU-a", 2], {"a": 1}, on_revoke="stop")["warnings"]
    assert not host.declare([], {}, Grant("a", f"{KIND}=all", exclusive=True))["warnings"]
    assert not host.declare([0], {"a": 1})["failure"]
    host.let_warden_act()
    assert not job.signals


@pytest.mark.parametrize(
    ("pooled", "shares", "reason"),
    [([0], SHARES, "its card GPU-b was taken out of the pool"), ([0, 1], {"a": 1}, "share of the pool")],
)
def test_taking_a_card_or_a_share_away_follows_on_revoke(host, pooled, shares, reason):
    older = host.submit("a")
    host.after(minutes=1)
    newer = host.submit("a")
    assert "a2 of repo a (nvidia.com/gpu=any) is still on it" in host.declare(pooled, shares)["warnings"][0]
    host.settle()
    assert (newer.is_running, host.open_cards("a")) == (True, {"GPU-a", "GPU-b"})
    assert "is not restarted" in host.ask_to_start(newer, restart={})
    assert host.declare(pooled, shares, on_revoke="stop", check_mode=True)["stopped"]
    assert newer.is_running
    host.declare(pooled, shares, on_revoke="stop")
    assert (older.is_running, newer.is_running) == (True, False)
    assert reason in host.stop_reasons()["a2"]


def test_a_card_joins_the_pool_only_once_its_granted_jobs_are_off_it(host):
    host.declare([0], SHARES, Grant("b", f"{KIND}=1"))
    job = host.start("b", f"{KIND}=1")
    assert f"{KIND}=1 passes to the pool only once it is empty" in host.declare([0, 1], SHARES)["warnings"][-1]
    host.submit("b")
    assert "is held by container job0 of repo b, which the pool has not given it" in host.submit("a").answer
    host.declare([0, 1], SHARES, on_revoke="stop")
    assert not job.is_running
    assert host.stop_reasons()["job0"].endswith("and nvidia.com/gpu=1 is in the pool")


@pytest.mark.parametrize(
    ("pooled", "grant", "words"),
    [
        (["all"], None, "reaches 3 cards"),
        ([0, "GPU-a"], None, "share a card"),
        ([7], None, "gpugate_pool cannot have nvidia.com/gpu=7"),
        ([0, 1], "rediacc.io/dri=renderD129", "repo a's grant of rediacc.io/dri=renderD129 reaches the same card"),
    ],
)
def test_a_pool_that_does_not_fit_the_host_is_refused(host, pooled, grant, words):
    before = host.stored()
    with pytest.raises(GpugateError, match=words):
        host.declare(pooled, {"a": 1}, *([Grant("a", grant)] if grant else []))
    assert (host.stored(), host.ledger.read().pool.shares) == (before, SHARES)


def test_a_grant_whose_index_moves_onto_a_pool_card_is_suspended_and_the_claim_goes_on(host):
    host.declare(["GPU-a"], SHARES, Grant("b", f"{KIND}=1"), on_revoke="stop")
    job = host.submit("a")
    host.renumber("GPU-b", "GPU-a", "GPU-c")
    host.let_warden_act()
    assert (job.is_running, host.open_cards("a"), host.open_cards("b")) == (True, {"GPU-a"}, set())
    assert ("(pool)", f"{KIND}=GPU-a (exclusive)") in host.stored()


@pytest.mark.parametrize("file", ["claims.json", "ledger.json"])
@pytest.mark.parametrize("text", ["{", '{"format": 2, "claims": [{"state": "new"}]}', None])
def test_a_file_that_is_damaged_or_lost_harms_no_job_and_gives_no_card_twice(host, file, text):
    host.declare([0, 1], SHARES, on_revoke="stop")
    job, path = host.submit("a"), host.claims_file.with_name(file)
    host.watch = lambda: job.runs[0].reach == job.runs[0].numbers or pytest.fail("the fence closed")
    path.write_text(text) if text else path.unlink()
    host.let_warden_act()
    if text or file == "ledger.json":
        assert file in host.ask_to_start(host.create("b"))
        path.unlink(missing_ok=True)
        host.declare([0, 1], SHARES, on_revoke="stop")
    assert host.submit("b").cards == {"GPU-b"}
    assert (job.is_running, host.open_cards("a"), len(host.book.holding)) == (True, {"GPU-a"}, 2)


def test_an_old_service_that_names_a_pooled_card_stays_down_while_its_repo_has_a_claim_on_it(host):
    assert host.submit("a").cards == {"GPU-a"}
    assert [host.start_past_the_gate("a", f"{KIND}={name}") for name in (0, "GPU-a", "all")] == [None] * 3
