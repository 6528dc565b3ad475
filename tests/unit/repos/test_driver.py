"""The rules of a driver upgrade: which packages, which images, and what counts as a failure afterwards."""

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.commands import Output
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.hardware import DriverRequest, read_driver_request
from ansible_collections.gpugate.host.plugins.module_utils._driver import packages as apt
from ansible_collections.gpugate.host.plugins.module_utils._driver.packages import at_version, choose, companions
from ansible_collections.gpugate.host.plugins.module_utils._driver.plan import Upgrade, worsening
from ansible_collections.gpugate.host.plugins.module_utils._driver.verify import regressions
from support.image_samples import RTX_5090, T4, base_env

NEW = "580.95.05"
OFFERED = {
    "nvidia-open": ["590.44.01-1", "580.95.05-0ubuntu1", "580.95.05-0ubuntu2"],
    "linux-headers-amd64": ["6.12.9-1", "6.12.10-1"],
    "nvidia-fabricmanager": ["3:580.95.05-1"],
    "libnvidia-nscq-580": ["580.95.05-1"],
}


def chosen(typed, installed, driver=NEW, offered=OFFERED):
    named = read_driver_request({"packages": typed}).packages
    return choose(named, companions(installed, driver), driver, installed, offered)


def test_each_package_is_taken_at_the_drivers_version_unless_it_has_numbers_of_its_own():
    assert chosen("nvidia-open, linux-headers-amd64", {}) == {
        "nvidia-open": "580.95.05-0ubuntu2",
        "linux-headers-amd64": "6.12.10-1",
    }
    assert chosen(["nvidia-open = 580.95.05-0ubuntu1"], {}) == {"nvidia-open": "580.95.05-0ubuntu1"}


def test_the_fabric_manager_follows_under_whatever_name_the_new_branch_gives_it():
    installed = {"nvidia-fabric-manager-535": "535.54.03-1", "libnvidia-nscq-535": "", "nvidia-open": f"{NEW}-0ubuntu1"}
    assert chosen("nvidia-open", installed) == {
        "nvidia-open": "580.95.05-0ubuntu1",
        "libnvidia-nscq-580": "580.95.05-1",
        "nvidia-fabricmanager": "3:580.95.05-1",
    }


def test_a_host_that_has_it_all_needs_no_offer_and_holds_what_has_the_drivers_version():
    installed = {
        "nvidia-open": f"{NEW}-1",
        "nvidia-fabricmanager": f"3:{NEW}-1",
        "nvidia-container-toolkit": "1.20.0-1",
    }
    assert sorted(chosen("nvidia-open", installed, offered={})) == at_version(installed, NEW)


@pytest.mark.parametrize(
    ("driver", "installed", "words"),
    [
        ("570.124.04", {}, "No repository offers nvidia-open at 570.124.04. On offer: 590.44.01-1, 580.95.05-0ubuntu2"),
        ("590.44.01", {"nvidia-fabricmanager": f"{NEW}-1"}, "has nvidia-fabricmanager, which works only at the driver"),
    ],
)
def test_what_is_not_on_offer_is_named(driver, installed, words):
    with pytest.raises(GpugateError, match=words):
        chosen("nvidia-open", installed, driver)


@pytest.mark.parametrize(
    ("step", "harmed"),
    [
        ("Remv libnvidia-compute-535:i386 [535.54.03-1]", None),
        ("Inst nvidia-kernel-open [1] (2 lab)", None),
        ("Remv nvidia-container-toolkit [1.20.0-1]", "nvidia-container-toolkit"),
        ("Inst linux-image-amd64 [1] (2 Debian)", "linux-image-amd64"),
    ],
)
def test_apt_may_remove_or_unhold_only_parts_of_the_driver(tmp_path, monkeypatch, step, harmed):
    held = "linux-image-amd64\nnvidia-kernel-open\n"
    monkeypatch.setattr(apt, "run", lambda *argv, **_: Output(0, held if "showhold" in argv else f"{step}\n", ""))
    packages = apt.AptDriver(tmp_path, check_mode=False)
    if harmed:
        with pytest.raises(GpugateError, match=f"no part of the driver: {harmed}"):
            packages.rehearse({}, NEW)
    else:
        assert packages.rehearse({}, NEW) == (["libnvidia-compute-535"] if step.startswith("Remv") else [])


def test_only_an_image_that_fares_worse_on_the_new_driver_is_named():
    image = {"Config": {"Env": base_env("13.0")}, "Architecture": "amd64"}
    assert worsening(image, [], [RTX_5090], "570.124.04").incompatible
    assert worsening(image, [], [RTX_5090], "590.44.01") is None
    assert worsening(image, [], [T4], "550.54.15") is None


def card(uuid, *kinds, driver=NEW):
    faults = [{"kind": kind, "is_disabling": True} for kind in kinds]
    return {"uuid": uuid, "state": "unhealthy" if kinds else "ok", "driver_version": driver, "faults": faults}


@pytest.mark.parametrize(
    ("after", "excused", "words"),
    [
        ([card("A"), card("B", "licence")], set(), ""),
        ([card("A", driver="535.54.03")], set(), "Driver 535.54.03 is loaded, and not 580.95.05."),
        ([], set(), "Driver none is loaded"),
        ([card("B")], set(), "The card A worked before the upgrade"),
        ([card("A", "fabric"), card("B")], set(), "The card A has a fault that it did not have"),
        ([card("B")], {"A"}, ""),
    ],
)
def test_the_new_driver_must_serve_what_the_old_one_did(after, excused, words):
    found = list(regressions(NEW, Upgrade(cards={"A": [], "B": ["licence"]}), after, excused))
    assert [finding[: len(words)] for finding in found] == ([words] if words else [])


def test_the_variables_as_people_type_them():
    typed = {"version": " v580.95.05", "packages": "[a,b=1:2-3]", "wait": "1h 30m", "on_timeout": "Stop", "cancel": ""}
    assert read_driver_request(typed) == DriverRequest(NEW, (("a", ""), ("b", "1:2-3")), 5400, "stop")


def test_all_mistakes_in_the_variables_are_named_at_once():
    typed = {"version": 550.120, "packages": ["--purge", "a; b"], "wait": 30, "on_timeout": "kill"}
    with pytest.raises(GpugateError) as raised:
        read_driver_request(typed)
    places = [line.partition(":")[0].removeprefix("gpugate_driver_") for line in str(raised.value).splitlines()]
    assert places == ["version", "packages[0]", "packages[1]", "wait", "on_timeout"]
