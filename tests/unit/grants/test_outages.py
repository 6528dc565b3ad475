"""Drains and cordons: what they refuse, and what they leave alone."""

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.grants import Grant
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._cards.gpu import Fault
from ansible_collections.gpugate.host.plugins.module_utils._cards.health import CardHealth, HealthRecord
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_variable
from support.fake_host import FakeHost

FIRST, SECOND, FIRST_BY_UUID, ALL = (f"nvidia.com/gpu={name}" for name in ("0", "1", "GPU-a", "all"))
SICK = CardHealth(("GPU-a",), (Fault("ecc", "it is on fire", "Put it out."),))


@pytest.fixture
def host(tmp_path, monkeypatch):
    for name in ("DRIVER_UPGRADE", "HEALTH"):
        monkeypatch.setattr(paths, name, tmp_path / getattr(paths, name).name)
    with FakeHost(tmp_path) as fake:
        fake.run(*(Grant("a", name) for name in (FIRST, SECOND, FIRST_BY_UUID, ALL)))
        yield fake


def declare(host, drain=None, **terms):
    return host.run(scope=frozenset(), drain=drain, **terms)


def test_a_drain_refuses_every_name_of_the_card_to_restart_policies_too_and_leaves_its_job_and_fence(host):
    job = host.start("a", FIRST)
    assert f"drain: {FIRST}" in declare(host, [FIRST])["diff"]["after"]
    assert not declare(host, [FIRST])["changed"]
    assert host.admission("a").granted == {SECOND}
    assert host.admission("a").refusal(ALL) == (
        f"{ALL} is drained, so no new container starts on it: the operator has set gpugate_drain to {FIRST}."
    )
    assert (job.is_running, job.reach, host.start_past_the_gate("a", FIRST_BY_UUID)) == (True, job.numbers, None)

    assert not declare(host)["changed"]
    assert declare(host, [])["changed"]
    assert host.start("a", FIRST)


def test_check_mode_and_the_defaults_write_nothing(host):
    assert declare(host, ["all"], check_mode=True)["changed"]
    assert not declare(host, [], on_unhealthy=read_variable("on_unhealthy", None))["changed"]


def test_a_drain_stays_with_a_card_whose_index_has_passed_to_another(host):
    declare(host, [FIRST])
    host.renumber("GPU-b", "GPU-a", "GPU-c")
    assert "GPU-a, GPU-b are all drained" in declare(host, [FIRST])["warnings"][0]
    assert "is drained" in host.admission("a").refusal(FIRST_BY_UUID)


def test_a_card_that_has_gone_can_be_drained_and_a_slip_cannot(host):
    host.renumber("GPU-b")
    declare(host, [FIRST_BY_UUID])
    assert host.look().access.outages[0].cards == {"GPU-a"}
    with pytest.raises(GpugateError, match=r"nearest valid names are: nvidia.com/gpu=0"):
        declare(host, ["nvidia.com/gpu=00"])


def test_a_sick_card_is_refused_unless_the_operator_chose_report(host):
    paths.HEALTH.write_text(HealthRecord(cards={"0000:01:00.0": SICK}).to_text())
    assert host.admission("a").granted == {SECOND}
    assert "is cordoned, so no new container starts on it: it is on fire." in host.admission("a").refusal(FIRST)
    declare(host, on_unhealthy="report")
    assert host.admission("a").refusal(FIRST) is None


def test_an_upgrades_drain_outlasts_a_run_of_the_inventory(host):
    paths.DRIVER_UPGRADE.write_text("{}")
    declare(host, [])
    assert "driver.yml is upgrading" in host.admission("a").refusal(SECOND)


def test_a_damaged_record_of_health_takes_every_card_out_under_cordon(host):
    declare(host, on_unhealthy="cordon")
    paths.HEALTH.write_text('{"format": 1}')
    assert f"{paths.HEALTH} is unreadable" in host.admission("a").refusal(SECOND)
    declare(host, on_unhealthy="report")
    assert host.admission("a").refusal(SECOND) is None


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        *((nothing, ()) for nothing in (None, "", [], "[]", False, "none")),
        *((everything, ("all",)) for everything in ("all", " ALL ", [FIRST, "all"])),
        *((two, (FIRST, SECOND)) for two in ([SECOND, FIRST, FIRST], f"{FIRST}, {SECOND}", f"[{FIRST},{SECOND}]")),
    ],
)
def test_a_drain_as_people_type_it(typed, names):
    assert read_variable("drain", typed) == names


@pytest.mark.parametrize("typed", [True, 3, "gpu0", {"device": FIRST}])
def test_a_drain_that_names_no_card_is_refused(typed):
    with pytest.raises(GpugateError, match=r"^gpugate_drain.*nvidia.com/gpu="):
        read_variable("drain", typed)
