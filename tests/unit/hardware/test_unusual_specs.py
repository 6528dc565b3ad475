"""Which names of an unusual spec conflict, and what becomes of the grants that are on record for it."""

import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.access import Observed
from ansible_collections.gpugate.host.plugins.module_utils._access.change import Request, plan
from ansible_collections.gpugate.host.plugins.module_utils._access.enforce import enforce, revocations, settled
from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.holders import Holder
from ansible_collections.gpugate.host.plugins.module_utils._access.host import CLOSED, Look
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger
from ansible_collections.gpugate.host.plugins.module_utils._access.planning import shared_reservations
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards.catalog import CardMap, Catalog, devices_of, overlap
from ansible_collections.gpugate.host.plugins.module_utils._cards.live import LiveDevices
from support.cards import NOW, card_map

REPORTS = Path(__file__).parent / "reports"
FIRST, SIBLING, APART = (f"nvidia.com/gpu=0:{index}" for index in range(3))
ADAPTERS = ("rdma/nic=0000:17:00.0", "rdma/nic=0000:98:00.0")


def live(file, control_node="rdma_cm"):
    document = json.loads((REPORTS / file).read_text().replace("rdma_cm", control_node))
    catalog = Catalog({device.name: device for device in devices_of(document, file)}, ())
    nodes = sorted({node.path for device in catalog.devices.values() for node in device.nodes})
    numbers = {node: f"/dev/char/600:{minor}" for minor, node in enumerate(nodes)}
    return LiveDevices(catalog, CardMap(catalog, {"/dev/nvidia0": "GPU-a"}, numbers), numbers)


H200, RDMA = live("h200-shared-gpu-instance-spec.json"), live("rdma-two-adapters-spec.json")
# An adapter that was the only one of its kind is on record with its control node.
RECORDED = {
    FIRST: {"GPU-a 0:0"},
    SIBLING: {"GPU-a 0:1"},
    **{
        n: {f"/dev/infiniband/{node}" for node in (f"uverbs{i}", f"umad{i}", "rdma_cm")} for i, n in enumerate(ADAPTERS)
    },
}


def at_work(devices, *grants):
    """Return a host on which each grant was recorded with those cards, and has a job."""
    numbers = {grant: frozenset(devices.numbers_of(grant.device)) for grant in grants}
    jobs = [Holder(g.owner, "job", g.owner, (g.device,), devices.cards_behind(own), own) for g, own in numbers.items()]
    return Look(
        Ledger(tuple(replace(g, cards=frozenset(RECORDED[g.device])) for g in grants), on_revoke="stop"),
        Observed(holders=jobs),
        devices,
        {g.owner: CLOSED | {f"{number} rwm" for number in own} for g, own in numbers.items()},
        NOW,
    )


def planned(wanted, look):
    return plan(Request(wanted), look, [])[0]


def states(look):
    return [grant.state for grant in look.ledger.grants]


def is_untouched(look):
    changes = Changes(check_mode=False)
    enforce(mock.Mock(specs=lambda _repo: None), look, changes)
    return not (changes.actions or revocations(look))


@pytest.mark.parametrize("is_reserved", [True, False])
def test_compute_instances_of_one_gpu_instance_conflict(is_reserved):
    wanted = (Grant("a", FIRST, True), Grant("b", SIBLING, is_reserved))
    with pytest.raises(GpugateError, match=r"0:0 and repo b's grant of nvidia\.com/gpu=0:1 reach compute instances of"):
        planned(wanted, at_work(H200))


@pytest.mark.parametrize("name", [FIRST, SIBLING])
def test_another_gpu_instance_conflicts_with_neither(name):
    assert states(planned((Grant("a", name, True), Grant("b", APART, True)), at_work(H200))) == ["active"] * 2


def test_a_reservation_waits_for_the_job_that_shares_its_memory():
    before = at_work(H200, Grant("a", FIRST))
    after = planned((Grant("b", SIBLING, True),), before)
    assert ([stop.holder for stop in revocations(after)], states(after)) == (before.observed.holders, ["arriving"])
    assert "waits for container job of repo a" in after.access.problems()[0]


@pytest.mark.parametrize("control_node", ["rdma_cm", "anything7"])
def test_two_repos_each_reserve_an_adapter(control_node):
    devices = live("rdma-two-adapters-spec.json", control_node)
    wanted = (Grant("a", ADAPTERS[0], True), Grant("b", ADAPTERS[1], True))
    assert states(planned(wanted, at_work(devices))) == ["active", "active"]
    with pytest.raises(GpugateError, match="both reach card"):
        planned((*wanted, Grant("c", ADAPTERS[1])), at_work(devices))


@pytest.mark.parametrize(
    "nodes",
    [
        pytest.param({"v/k=a": ["c", "x"], "v/k=b": ["c", "x"]}, id="two names of one device"),
        pytest.param({"v/k=a": ["c"], "v/k=b": ["c", "x"], "v/k=c": ["c", "y"]}, id="a whole and its parts"),
        pytest.param({"v/k=a": ["c", "x"], "v/k=b": ["c", "y"], "v/k=c": ["d", "z"]}, id="parts of one of two"),
        pytest.param({"v/k=a": ["c", "x"], "v/k=b": ["c", "y"], "v/other=c": ["c"]}, id="a device of another kind"),
        pytest.param({"v/k=a": ["/dev/dri/card0", "x"], "v/k=b": ["/dev/dri/card0", "y"]}, id="a known card"),
    ],
)
def test_a_node_that_may_be_the_device_itself_is_no_control_node(nodes):
    cards = card_map(nodes)
    assert overlap(cards.of_name("v/k=a"), cards.of_name("v/k=b"))


@pytest.mark.parametrize(
    ("devices", "grants", "problems"),
    [
        (H200, (Grant("a", FIRST, True), Grant("b", SIBLING, True)), 1),
        (H200, (Grant("a", FIRST), Grant("b", SIBLING)), 0),
        (RDMA, (Grant("a", ADAPTERS[0], True),), 0),
        (RDMA, (Grant("a", ADAPTERS[0]), Grant("b", ADAPTERS[1])), 0),
    ],
)
def test_what_is_on_record_goes_on_untouched(devices, grants, problems):
    before = at_work(devices, *grants)
    for after in (planned(grants, before), settled(before)):
        assert (set(states(after)), is_untouched(after)) == ({"active"}, True)
        assert len(shared_reservations(after.ledger.grants, devices.card_map, NOW)) == problems
        assert [grant.cards for grant in after.ledger.grants] == [holder.cards for holder in before.observed.holders]


def test_an_adapter_that_was_recorded_with_its_control_node_can_be_reserved_under_running_jobs():
    before = at_work(RDMA, Grant("a", ADAPTERS[0]), Grant("b", ADAPTERS[1]))
    after = planned((Grant("a", ADAPTERS[0], True), Grant("b", ADAPTERS[1])), before)
    assert (states(after), is_untouched(after), after.access.problems()) == (["active", "active"], True, [])
