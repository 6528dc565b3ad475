"""Drains and cordons: what they refuse, and what they leave alone."""

import json

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access import drains, masks
from ansible_collections.gpugate.host.plugins.module_utils._access.admission import read_admission
from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._access.outages import Outage, read_outages
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare import repos
from support.fake_host import FakeHost

FIRST, SECOND, FIRST_BY_UUID, ALL = (f"nvidia.com/gpu={name}" for name in ("0", "1", "GPU-a", "all"))
SICK = {"known_as": ["GPU-a"], "faults": [{"cause": "it is on fire", "cure": "Put it out.", "is_disabling": True}]}


@pytest.fixture
def host(tmp_path, monkeypatch):
    for name in ("MAINTENANCE", "DRIVER_UPGRADE", "HEALTH", "GATE_PROGRAM", "CONFIG_DIR"):
        monkeypatch.setattr(paths, name, tmp_path / getattr(paths, name).name)
    monkeypatch.setattr(paths, "STATE_DIR", tmp_path)
    with FakeHost(tmp_path) as fake:
        for module in (drains, masks):
            monkeypatch.setattr(module, "read_live_devices", fake.live_devices)
        fake.run(*(Grant("a", name) for name in (FIRST, SECOND, FIRST_BY_UUID, ALL)))
        yield fake


def declare(drain=None, on_unhealthy=None, check_mode=False):
    changes = Changes(check_mode)
    drains.record_maintenance(drains.plan_maintenance(drain, on_unhealthy, False, changes), changes)
    return changes


def admission(host):
    return read_admission(host.ledger.path, "a", host.clock)


def test_a_drain_refuses_every_name_of_the_card_and_leaves_its_job_and_fence(host):
    job = host.start("a", FIRST)
    assert declare([FIRST]).actions
    assert not declare([FIRST]).actions
    host.let_warden_act()
    assert admission(host).granted == {SECOND}
    assert admission(host).refusal(ALL) == (
        f"{ALL} is drained, so no new container starts on it: the operator has set gpugate_drain to {FIRST}."
    )
    assert (job.is_running, job.reach) == (True, job.numbers)

    assert not declare().actions
    assert declare([]).actions
    assert host.start("a", FIRST)
    assert not paths.MAINTENANCE.exists()


def test_check_mode_and_the_defaults_write_nothing(host):
    assert declare(["all"], check_mode=True).actions
    assert not declare([], "report").actions
    assert not paths.MAINTENANCE.exists()


def test_a_drain_stays_with_a_card_whose_index_has_passed_to_another(host):
    declare([FIRST])
    host.renumber("GPU-b", "GPU-a", "GPU-c")
    assert "GPU-a, GPU-b are all drained" in declare([FIRST]).warnings[0]
    assert "is drained" in admission(host).refusal(FIRST_BY_UUID)


def test_a_card_that_has_gone_can_be_drained_and_a_slip_cannot(host):
    host.renumber("GPU-b")
    declare([FIRST_BY_UUID])
    assert read_outages(paths.STATE_DIR)[0].cards == {"GPU-a"}
    with pytest.raises(GpugateError, match=r"nearest valid names are: nvidia.com/gpu=0"):
        declare(["nvidia.com/gpu=00"])


def test_a_gate_that_would_ignore_the_drain_is_named(host):
    paths.GATE_PROGRAM.write_text("of release 1.0.1")
    declare([], "report")
    with pytest.raises(GpugateError, match="too old for gpugate_drain"):
        declare(["all"])


def test_a_sick_card_is_refused_only_under_cordon(host):
    paths.HEALTH.write_text(json.dumps({"format": 1, "cards": [SICK]}))
    assert admission(host).refusal(FIRST) is None
    declare(on_unhealthy="cordon")
    assert admission(host).granted == {SECOND}
    assert "is cordoned, so no new container starts on it: it is on fire." in admission(host).refusal(FIRST)


def test_an_upgrades_drain_outlasts_a_run_of_the_inventory(host):
    paths.DRIVER_UPGRADE.write_text("{}")
    declare([])
    assert "driver.yml is upgrading" in admission(host).refusal(SECOND)


@pytest.mark.parametrize(("file", "text"), [("MAINTENANCE", "{"), ("MAINTENANCE", "{}"), ("HEALTH", "{}")])
def test_a_damaged_record_takes_every_card_out(host, file, text):
    declare(on_unhealthy="cordon")
    getattr(paths, file).write_text(text.replace("{}", '{"format": 1}'))
    assert f"{getattr(paths, file)} is unreadable" in admission(host).refusal(SECOND)
    declare([], "report")
    assert admission(host).refusal(SECOND) is None


def test_only_the_nodes_that_no_name_in_service_needs_are_masked(host):
    outage = Outage("drained", "", cards=frozenset({"GPU-a"}))
    assert masks.nodes_to_mask([outage], host.live_devices()) == set(host.spec[FIRST])


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        *((nothing, ()) for nothing in (None, "", [], "[]", False, "none")),
        *((everything, ("all",)) for everything in ("all", " ALL ", [FIRST, "all"])),
        *((two, (FIRST, SECOND)) for two in ([SECOND, FIRST, FIRST], f"{FIRST}, {SECOND}", f"[{FIRST},{SECOND}]")),
    ],
)
def test_a_drain_as_people_type_it(typed, names):
    assert repos.drain(typed) == names


@pytest.mark.parametrize("typed", [True, 3, "gpu0", {"device": FIRST}])
def test_a_drain_that_names_no_card_is_refused(typed):
    with pytest.raises(GpugateError, match=r"^gpugate_drain.*nvidia.com/gpu="):
        repos.drain(typed)
