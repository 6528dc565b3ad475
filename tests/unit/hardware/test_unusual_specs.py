"""Which names of an unusual spec conflict, and what becomes of the grants that release 1.0.1 recorded on it."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.change import next_round
from ansible_collections.gpugate.host.plugins.module_utils._access.enforce import reconcile
from ansible_collections.gpugate.host.plugins.module_utils._access.fence import CLOSED
from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.holders import Holder
from ansible_collections.gpugate.host.plugins.module_utils._access.host import Situation
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Store
from ansible_collections.gpugate.host.plugins.module_utils._access.planning import shared_reservations
from ansible_collections.gpugate.host.plugins.module_utils._access.requests import Request
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards.catalog import CardMap, Catalog, devices_of, overlap
from ansible_collections.gpugate.host.plugins.module_utils._cards.live import LiveDevices
from support.cards import NOW, card_map
from support.fake_host import FakeHost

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
# The cards that 1.0.1 recorded for these names.
RECORDED = {
    FIRST: {"GPU-a 0:0"},
    SIBLING: {"GPU-a 0:1"},
    **{
        n: {f"/dev/infiniband/{node}" for node in (f"uverbs{i}", f"umad{i}", "rdma_cm")} for i, n in enumerate(ADAPTERS)
    },
}


def at_work(devices, *grants, on_revoke="stop"):
    """Return a host on which each grant was recorded by 1.0.1, and has a job."""
    numbers = {grant: frozenset(devices.numbers_of(grant.device)) for grant in grants}
    return Situation(
        Store(tuple(replace(g, cards=frozenset(RECORDED[g.device])) for g in grants), on_revoke=on_revoke),
        devices,
        [Holder(g.repo, "job", g.repo, (g.device,), devices.cards_behind(own), own) for g, own in numbers.items()],
        {g.repo: CLOSED | {f"{number} rw" for number in own} for g, own in numbers.items()},
        NOW,
    )


def states(step):
    return [grant.state for grant in step.record.grants]


@pytest.mark.parametrize("is_reserved", [True, False])
def test_compute_instances_of_one_gpu_instance_conflict(is_reserved):
    wanted = (Grant("a", FIRST, True), Grant("b", SIBLING, is_reserved))
    with pytest.raises(GpugateError, match=r"0:0 and repo b's grant of nvidia\.com/gpu=0:1 reach compute instances of"):
        next_round(Request(wanted), at_work(H200))


@pytest.mark.parametrize("name", [FIRST, SIBLING])
def test_another_gpu_instance_conflicts_with_neither(name):
    assert (
        states(next_round(Request((Grant("a", name, True), Grant("b", APART, True))), at_work(H200))) == ["active"] * 2
    )


def test_a_reservation_waits_for_the_job_that_shares_its_memory():
    before = at_work(H200, Grant("a", FIRST))
    step = next_round(Request((Grant("b", SIBLING, True),)), before)
    assert ([stop.holder for stop in step.stops], states(step)) == (before.holders, [])
    with pytest.raises(GpugateError, match="still holds that card"):
        next_round(Request((Grant("b", SIBLING, True),)), at_work(H200, Grant("a", FIRST), on_revoke="report"))


@pytest.mark.parametrize("control_node", ["rdma_cm", "anything7"])
def test_two_repos_each_reserve_an_adapter(control_node):
    devices = live("rdma-two-adapters-spec.json", control_node)
    wanted = (Grant("a", ADAPTERS[0], True), Grant("b", ADAPTERS[1], True))
    assert states(next_round(Request(wanted), at_work(devices))) == ["active", "active"]
    with pytest.raises(GpugateError, match="both reach card"):
        next_round(Request((*wanted, Grant("c", ADAPTERS[1]))), at_work(devices))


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
def test_what_the_last_release_granted_goes_on_untouched(devices, grants, problems, tmp_path):
    before = at_work(devices, *grants)
    step = next_round(Request(grants), before)
    assert (step.record, step.fences, step.stops) == (before.store, [], [])
    assert len(shared_reservations(step.record.grants, devices.card_map, NOW)) == problems

    with FakeHost(tmp_path) as host:
        host.look = lambda: before
        after = reconcile(host)
    assert {grant.state for grant in after.store.grants} == {"active"}
    assert [grant.cards for grant in after.store.grants] == [holder.cards for holder in before.holders]
    assert (after.fence_steps(after.store.grants), after.stops(after.store)) == ([], [])


def test_an_adapter_that_the_last_release_shared_can_be_reserved_under_running_jobs():
    before = at_work(RDMA, Grant("a", ADAPTERS[0]), Grant("b", ADAPTERS[1]))
    step = next_round(Request((Grant("a", ADAPTERS[0], True), Grant("b", ADAPTERS[1]))), before)
    assert (states(step), step.fences, step.stops, step.withheld) == (["active", "active"], [], [], [])
