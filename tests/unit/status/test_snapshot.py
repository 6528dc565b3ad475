from datetime import timedelta

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._report.cards import on_no_card
from ansible_collections.gpugate.host.plugins.module_utils._report.status import PARTS, take_status
from support.status import NOW, gpu, grant, holder, inventory


def repos_on_each_card(status, key):
    return [[record["repo"] for record in card[key]] for card in status.cards]


def test_a_sound_host_is_read_from_the_path_that_it_was_set_up_with(host):
    host.count("alpha", refusals=3, admitted_devices=5)
    status = take_status()
    assert (status.problems, status.unknown, status.detected) == ([], [], False)
    assert (status.inventory, status.inventory_age_seconds) == (host.detected, 9000)
    assert status.cdi_devices == ["nvidia.com/gpu=0", "nvidia.com/gpu=1", "nvidia.com/gpu=all"]
    assert status.repos == [
        {"name": "alpha", "refusals": 3, "admitted_devices": 5},
        {"name": "beta", "refusals": 0, "admitted_devices": 0},
    ]


@pytest.mark.parametrize(
    ("spoil", "unknown", "words"),
    [
        (lambda host: paths.LEDGER.write_text("{"), ["grants"], "ledger.json is unreadable"),
        (lambda host: host.inventory_path.unlink(), ["cards"], "There is no inventory"),
        (lambda host: paths.HOST_CONFIG.write_text("[]"), ["repos"], "host.json is unreadable"),
        (lambda host: paths.HOST_CONFIG.unlink(), ["repos"], "has not been set up"),
        (lambda host: vars(host).update(holders=GpugateError("No bus.")), ["holders"], "No bus."),
        (lambda host: vars(host).update(live=PermissionError("x")), ["cdi_devices", "holders"], "as root"),
        (lambda host: vars(host).update(units=OSError("x")), [], "Repair that"),
        (lambda host: host.count("beta", refusals="many"), [], "counts from zero"),
    ],
)
def test_a_broken_part_is_one_problem_and_hides_nothing_else(host, spoil, unknown, words):
    spoil(host)
    status = host.status()
    assert [words in problem for problem in status.problems] == [True]
    assert status.unknown == unknown == [name for name in PARTS if not getattr(status, name)]


@pytest.mark.parametrize(
    "damaged",
    [
        {"format": 1},
        inventory(recorded_at="yesterday"),
        inventory(recorded_at=5),
        inventory(problems=[None]),
        inventory("a card"),
        inventory(gpu(0, name=None)),
        inventory(gpu(0, memory_mib="80 GB")),
        inventory(gpu(0, uuid=7)),
        inventory(gpu(0, device_nodes=None)),
    ],
)
def test_a_damaged_inventory_is_a_problem_and_detection_still_finds_the_cards(host, damaged):
    host.record(damaged)
    status = host.status(detect=True)
    assert status.inventory is None
    assert "Run site.yml to record it again" in status.problems[0]
    assert repos_on_each_card(status, "grants") == [["alpha"], []]


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        (["GPU-1"], [[], ["beta"]]),
        (["GPU-0", "GPU-1"], [["beta"], ["beta"]]),
        (["GPU-1 MIG-a"], [[], ["beta"]]),
        (["pci-0000:01:00.0"], [[], ["beta"]]),
        (["/dev/nvidia0"], [["beta"], []]),
        (["GPU-10"], [[], []]),
    ],
)
def test_grants_and_containers_are_placed_by_card_whatever_the_name(host, cards, expected):
    host.grant(grant("beta", "0", *cards))
    host.holders = [holder("beta", "job", *cards)]
    status = host.status()
    for key in ("grants", "holders"):
        assert repos_on_each_card(status, key) == expected
        assert bool(on_no_card(vars(status), key)) is not any(expected)


def test_a_card_whose_driver_cannot_name_it_keeps_its_id_and_its_grants(host):
    host.detected = inventory(gpu(0, state="driver_broken", uuid=None, device_nodes=[]), gpu(1), problems=["Reboot."])
    status = host.status(detect=True)
    assert [(card["id"], card["state"]) for card in status.cards] == [
        ("0000:00:00.0", "driver_broken"),
        ("0000:01:00.0", "ok"),
    ]
    assert repos_on_each_card(status, "grants") == [["alpha"], []]
    assert (status.problems, status.inventory["problems"]) == (["Reboot."], [])


def test_a_cards_names_come_from_the_specs_and_not_from_an_old_record(host):
    host.record(inventory(gpu(0, cdi_names=["nvidia.com/gpu=1"], device_nodes=["/dev/nvidia1"])))
    assert host.status().cards[0]["cdi_names"] == ["nvidia.com/gpu=0", "nvidia.com/gpu=all"]


def test_a_replaced_card_is_not_given_its_successors_grants(host):
    host.record(inventory(gpu(0, uuid="GPU-old")))
    assert repos_on_each_card(host.status(), "grants") == [[]]


def test_a_recorded_card_that_has_left_the_bus_stays_in_view(host):
    host.detected = inventory(gpu(1))
    status = host.status(detect=True)
    assert [card["state"] for card in status.cards] == ["ok", "absent"]
    assert repos_on_each_card(status, "grants") == [[], ["alpha"]]
    assert "0000:00:00.0 (NVIDIA A100) is in the recorded inventory and not in the machine" in status.problems[0]


def test_a_broken_driver_on_wsl_makes_no_card_absent(host):
    host.detected = inventory(gpu(0, state="driver_broken", uuid=None, pci_address=None), platform="wsl")
    assert [(card["id"], card["state"]) for card in host.status(detect=True).cards] == [("gpu0", "driver_broken")]


def test_a_loan_ends_by_the_clock_and_its_container_becomes_a_problem(host):
    host.grant(grant("alpha", "0", "GPU-0", until=NOW + timedelta(seconds=1)))
    assert (host.status().holders[0]["granted"], host.status().problems) == (True, [])
    host.grant(grant("alpha", "0", "GPU-0", until=NOW), grant("beta", "0", "GPU-0"))
    status = host.status()
    assert [each["state"] for each in status.grants] == ["expired", "active"]
    assert status.holders[0]["granted"] is False
    assert status.problems[0].startswith("Container train of repo alpha holds GPU-0")


def test_an_unreadable_store_condemns_no_container(host):
    paths.LEDGER.write_text("{")
    assert host.status().holders[0]["granted"] is None


def test_stopped_units_are_problems(host):
    host.units -= {"gpugate-warden.service", "gpugate-gate@beta.socket"}
    warden, socket = host.status().problems
    assert warden.startswith("gpugate-warden.service is not running")
    assert socket.startswith("Repo beta cannot be reached")
