"""Claims and the queue in the listing, `gpugate queue`, `top`, the fleet's report and the metrics."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from ansible_collections.gpugate.host.plugins.filter.gpu_report import gpu_report
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger, write_ledger
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.claims import (
    RUNNING,
    Book,
    Claim,
    claims_path,
    write_book,
)
from ansible_collections.gpugate.host.plugins.module_utils._access.pool.offer import Traits
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import CardSample, Job, write_sample
from ansible_collections.gpugate.host.plugins.module_utils._declare.grants import POOL, Terms
from ansible_collections.gpugate.host.plugins.module_utils._report.history import Event, append_events
from ansible_collections.gpugate.host.plugins.module_utils._report.meter import idle_reservations, shares
from ansible_collections.gpugate.host.plugins.module_utils._report.metrics import metrics
from ansible_collections.gpugate.host.plugins.module_utils._system import unit_names
from support.load import card, sample
from support.report import render, words_on_page
from support.status import MARKUP, NOW, grant

OWN = "nvidia.com/gpu=any:{}:0123456789abcdef"
TRAIN = Claim("alpha", "0" * 64, "train", OWN.format(1), RUNNING, "alice", since=NOW, max_seconds=86400)
TRAIN = replace(TRAIN, devices=("nvidia.com/gpu=0",), cards=frozenset({"GPU-0"}))
SWEEP = Claim("beta", "1" * 64, "sweep", OWN.format(2), account="bob", asked_at=NOW, queues=True)
GRANTS = [grant(POOL, n, f"GPU-{n}", exclusive=True) for n in (0, 1)]


@pytest.fixture
def pooled(host):
    write_ledger(paths.LEDGER, Ledger(tuple(GRANTS), Terms({"alpha": 1, "beta": 2}, 86400, 1800)))
    write_book(claims_path(paths.LEDGER), Book((TRAIN, SWEEP), traits={TRAIN.devices[0]: Traits("NVIDIA L40S", 46068)}))
    return host


def test_why_a_job_waits(pooled, gpugate):
    append_events("beta", [Event(1, "asked", id=SWEEP.id, name="sweep", action="start", account="bob")])
    told = gpugate("why", "sweep", "--repo", "beta")
    assert told.endswith("waits at place 1 of its repo's queue, because it needs 2 cards, with 1 free.\n")


def test_the_queue(pooled, gpugate):
    expected = """\
POOL CARD         MODEL  SIZE  REPO   CONTAINER  ACCOUNT  SINCE                 UNTIL                 STATE
nvidia.com/gpu=0  L40S   45G   alpha  train      alice    2027-01-04T09:00:00Z  2027-01-05T09:00:00Z  running
nvidia.com/gpu=1  -      -     -      -          -        -                     -                     free

REPO  PLACE  WAITING  ACCOUNT  FOR                   SINCE                 STARTS BY             BECAUSE
beta  1      sweep    bob      nvidia.com/gpu=any:2  2027-01-04T09:00:00Z  2027-01-05T09:00:30Z  it needs 2 cards, with 1 free

Terms: alpha may hold 1, beta may hold 2, max_time 1d, idle_time 30m
"""  # noqa: E501
    assert gpugate("queue") == expected
    assert json.loads(gpugate("queue", "-o", "json")) == {"format": 1, "problems": [], **pooled.status().pool}


def test_it_tells_of_idleness_and_of_a_dead_warden_and_keeps_others_text_as_text(pooled, gpugate):
    failed = replace(SWEEP, error=MARKUP, retry_at=NOW + timedelta(days=9999))
    write_book(claims_path(paths.LEDGER), Book((replace(TRAIN, idle_since=NOW), failed)))
    pooled.units = set()
    shown = gpugate("queue")
    assert "idle, so from 2027-01-04T09:30:00Z it gives way" in shown
    assert f"{unit_names.WARDEN} is not running" in shown
    assert "onerror" in shown
    assert shown.replace("\n", "").isprintable()


def test_a_host_with_no_pool_says_so(host, gpugate):
    assert gpugate("queue").startswith("This host has no pool.")
    assert json.loads(gpugate("queue", "-o", "json"))["claims"] == []
    assert host.status().pool is None


def test_a_claim_is_no_problem_and_shows_everywhere(pooled, gpugate):
    write_sample(sample(card(0), card(1)))
    report = gpu_report({"gpu01": pooled.result()})
    assert pooled.status().problems == []
    assert "1 of 2 cards claimed, 1 container waiting" in gpugate("list")
    assert [line for line in gpugate("env", "beta").splitlines() if "--device" in line] == [
        "# Cards:      --device nvidia.com/gpu=any (from the pool, up to 2 at once; see `gpugate queue`)"
    ]
    assert "(pool) alpha until 2027-01-05T09:00:00Z" in gpugate("top")
    assert "gpu01: alpha/train has nvidia.com/gpu=0 until 2027-01-05T09:00:00Z" in report["text"]
    assert (report["page"]["totals"]["free_cards"], report["page"]["hosts"][0]["idle_repos"]) == (1, [])
    assert 'gpugate_pool_waiting_containers{repo="beta"} 1' in metrics(pooled.status())
    assert idle_reservations(GRANTS, sample(card(0), card(1)), NOW) == {}


def test_the_page_names_each_holder_of_a_card_and_who_waits(pooled):
    part = replace(TRAIN, id="2" * 64, container="notebook", repo="beta", account="carol")
    later = [replace(SWEEP, id=str(n) * 64, container=f"sweep-{n}") for n in (3, 4)]
    odd = replace(SWEEP, id="5" * 64, container=MARKUP, account=MARKUP, asked_at=NOW - timedelta(hours=1))
    write_book(claims_path(paths.LEDGER), Book((TRAIN, part, SWEEP, *later, odd)))
    pooled.holders.append(replace(pooled.holders[0], repo="beta", container="notebook", id=part.id))
    report = gpu_report({"gpu01": pooled.result()})
    words = words_on_page(report)
    assert "alice alpha/train until 2027-01-05T09:00:00Z carol beta/notebook until 2027-01-05T09:00:00Z" in words
    assert "Waiting 4 containers" in words
    assert words.index("onerror") < words.index("bob beta gpu01 sweep and 2 more nvidia.com/gpu=any:2 2027-01-04T09")
    assert "<img" not in render(report)


def test_a_damaged_book_is_a_problem_and_hides_nothing_else(pooled):
    claims_path(paths.LEDGER).write_text("{")
    status = pooled.status()
    assert (status.pool, len(status.grants), "claims.json is unreadable" in status.problems[0]) == (None, 2, True)


def test_a_part_is_counted_by_its_size():
    jobs = tuple(Job("alpha", name, name, name, ("GPU-0",), mib) for name, mib in (("al", 10240), ("bo", 20480)))
    held = shares(CardSample("0", "A100", "ok", memory_mib=81920, jobs=jobs))
    assert {user.account: use.held for user, use in held.items()} == {"al": 0.125, "bo": 0.25}


def test_the_metrics_give_each_repos_oldest_wait(pooled):
    older = replace(SWEEP, id="2" * 64, asked_at=NOW - timedelta(hours=2))
    write_book(claims_path(paths.LEDGER), Book((TRAIN, SWEEP, older)))
    waits = [line for line in metrics(pooled.status()).splitlines() if line.startswith("gpugate_pool_oldest")]
    assert [line.partition("{")[2] for line in waits] == ['repo="alpha"} 0', 'repo="beta"} 7200']
