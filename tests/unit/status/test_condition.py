"""Faults, drains and cordons in each view."""

import re
from dataclasses import asdict, replace

import pytest

from ansible_collections.gpugate.host.plugins.filter.gpu_report import gpu_report
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import read_ledger, write_ledger
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._cards.gpu import Fault
from ansible_collections.gpugate.host.plugins.module_utils._cards.health import LOST_FAULT, CardHealth, HealthRecord
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import write_sample
from ansible_collections.gpugate.host.plugins.module_utils._report.metrics import metrics
from support.load import card, sample
from support.report import render
from support.status import gpu, inventory

FIRST, SECOND = "0000:00:00.0", "0000:01:00.0"
RESET = Fault("reset", "the driver asks for a reset", "Reset it.")
XID_79 = f"The NVIDIA card at {FIRST} is unhealthy: it has fallen off the bus (XID 79). Reboot the host."


def watch(**first):
    paths.HEALTH.write_text(HealthRecord(cards={FIRST: CardHealth(("GPU-0",), **first)}).to_text())


def test_every_view_shows_an_xid_a_cordon_and_a_drain(host, gpugate):
    watch(xids={79: 1.0})
    write_ledger(
        paths.LEDGER,
        replace(read_ledger(paths.LEDGER), drains={"nvidia.com/gpu=1": frozenset({"GPU-1"})}, on_unhealthy="cordon"),
    )
    write_sample(sample(card(0), card(1)))
    report = gpu_report({"gpu01": host.result()})
    for view in (gpugate("list"), gpugate("top", "--once"), report["text"]):
        assert (view.count("unhealthy, cordoned"), view.count("ok, drained"), view.count(XID_79)) == (1, 1, 1)
    assert (report["page"]["totals"]["unhealthy_cards"], report["page"]["totals"]["free_cards"]) == (1, 0)
    assert re.findall(r'<span class="(\w+)" title="(\w+)">', render(report)) == [("sick", "sick"), ("off", "drained")]
    # A badge with no class of its own is red.
    badges = re.findall(r'class="badge ?(\w*)"[^>]*>(\w+)</span>', render(report).partition("<tbody>")[2])
    assert [badge for badge in badges if "unknown" not in badge] == [
        ("", "unhealthy"),
        ("cordoned", "cordoned"),
        ("ok", "ok"),
        ("drained", "drained"),
    ]
    assert {
        f'gpugate_card_state{{card="{FIRST}",state="unhealthy"}} 1',
        f'gpugate_card_fault{{card="{FIRST}",kind="xid"}} 1',
        f'gpugate_card_outage{{card="{FIRST}",state="cordoned"}} 1',
        f'gpugate_card_outage{{card="{SECOND}",state="cordoned"}} 0',
        f'gpugate_card_outage{{card="{SECOND}",state="drained"}} 1',
    } <= set(metrics(host.status(detect=True)).splitlines())


def test_a_fault_that_the_sample_and_the_warden_both_have_is_named_once(host, gpugate):
    watch(reported=(RESET,))
    write_sample(sample(card(0, state="unhealthy", faults=(RESET,))))
    assert gpugate("top", "--once").count(RESET.describe(FIRST)) == 1


@pytest.mark.parametrize(("reported", "state"), [((), "ok"), ((LOST_FAULT,), "lost")])
def test_the_warden_outranks_a_recorded_fault(host, reported, state):
    host.record(inventory(gpu(0, state="unhealthy", faults=[asdict(RESET)]), problems=[RESET.describe(FIRST)]))
    assert host.status().problems == [RESET.describe(FIRST)]
    watch(reported=reported)
    status = host.status()
    assert (status.cards[0]["state"], status.problems) == (state, [fault.describe(FIRST) for fault in reported])


def test_an_unfinished_upgrade_and_a_damaged_record_are_problems(host):
    paths.DRIVER_UPGRADE.write_text("{}")
    paths.HEALTH.write_text("{")
    damage, upgrade, cordon = host.status().problems
    assert damage.startswith(f"{paths.HEALTH} is unreadable")
    assert upgrade.startswith("Every card is drained, so no new container starts on it: playbooks/driver.yml")
    assert cordon == f"Every card is drained, so no new container starts on it: {damage}"
