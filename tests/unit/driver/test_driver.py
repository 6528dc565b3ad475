"""The rules of a driver upgrade: which packages, which images, and what counts as a failure afterwards."""

import io
import json
import os
import tarfile

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.commands import run
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._declare.settings import read_section
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import DriverRequest
from ansible_collections.gpugate.host.plugins.module_utils._driver import images
from ansible_collections.gpugate.host.plugins.module_utils._driver.boot import Boot
from ansible_collections.gpugate.host.plugins.module_utils._driver.drain import Upgrade, read_upgrade
from ansible_collections.gpugate.host.plugins.module_utils._driver.fitness import against_transaction, unserved_cards
from ansible_collections.gpugate.host.plugins.module_utils._driver.images import worsening
from ansible_collections.gpugate.host.plugins.module_utils._driver.managers import Transaction, read_dnf_table
from ansible_collections.gpugate.host.plugins.module_utils._driver.packages import at_version, choose, companions
from ansible_collections.gpugate.host.plugins.module_utils._driver.verify import regressions, root_filesystem
from ansible_collections.gpugate.host.plugins.module_utils._system.engine.api import EngineRefusalError
from support.drivers import A100, B200, H100, K80, P100, TESLA_T4, V100, pci_card
from support.image_samples import RTX_5090, T4, base_env

NEW = "580.95.05"
OFFERED = {
    "nvidia-open": ["590.44.01-1", "580.95.05-0ubuntu2", "580.95.05-0ubuntu1"],
    "linux-headers-amd64": ["6.12.10-1", "7.3.8-1~bpo13+1"],
    "nvidia-fabricmanager": ["3:580.95.05-1"],
    "libnvidia-nscq-580": ["580.95.05-1"],
}


def chosen(typed, installed, driver=NEW, offered=OFFERED):
    named = read_section(DriverRequest, {"driver_packages": typed}).packages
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


DNF_TABLE = """\
Dependencies resolved.
================================================================================
 Package                  Arch     Version                  Repository     Size
================================================================================
Upgrading:
 nvidia-open              noarch   3:580.95.05-1.el9        cuda          7.6 k
Installing dependencies:
 kernel-core              x86_64   5.14.0-570.12.1.el9_6    baseos         18 M
 kmod-nvidia-580.95.05-5.14.0-570.12.1
                          x86_64   3:580.95.05-3.el9_6      cuda           71 M
     replacing  nvidia-driver-NVML.x86_64 3:535.54.03-1.el9
Removing dependent packages:
 kmod-nvidia-latest-dkms  x86_64   3:535.54.03-1.el9        @cuda          75 M

Transaction Summary
"""


def test_dnfs_table_is_read_with_its_broken_rows():
    assert read_dnf_table(DNF_TABLE) == Transaction(
        {
            "nvidia-open": "580.95.05-1.el9",
            "kernel-core": "5.14.0-570.12.1.el9_6",
            "kmod-nvidia-580.95.05-5.14.0-570.12.1": "580.95.05-3.el9_6",
        },
        ["nvidia-driver-NVML", "kmod-nvidia-latest-dkms"],
    )


EL9 = f"5.14.0-570.12.1.el9_6.{os.uname().machine}"


@pytest.mark.parametrize(
    ("installs", "words"),
    [
        ({"kmod-nvidia-open-dkms": NEW, "kernel-devel": "5.14.0-570.12.1.el9_6"}, ""),
        ({"kmod-nvidia-open-dkms": NEW, "kernel-devel": "5.14.0-570.17.1.el9_6"}, "without its headers"),
        ({f"kmod-nvidia-{NEW}-5.14.0-570.12.1": NEW}, ""),
        ({f"kmod-nvidia-{NEW}-5.14.0-570.12.1": NEW, "kernel-core": "5.14.0-570.17.1.el9_6"}, "No package would"),
        ({}, "No package would"),
    ],
)
def test_rhels_module_must_be_for_the_kernel_that_boots_next(installs, words):
    transaction = Transaction({"nvidia-kmod-common": NEW, **installs})
    found = list(against_transaction(transaction, {}, [], NEW, Boot((EL9,)), [pci_card(A100)]))
    assert [words in objection for objection in found] == ([True] if words else [])


@pytest.mark.parametrize(
    ("device", "driver", "is_open", "words"),
    [
        (V100, NEW, True, "the open kernel modules do not drive"),
        (P100, NEW, True, "the open kernel modules do not drive"),
        (V100, NEW, False, ""),
        (V100, "590.44.01", False, "no branch after 580"),
        (K80, "535.54.03", False, "no branch after 470"),
        (K80, "470.256.02", False, ""),
        (TESLA_T4, "590.44.01", True, ""),
        (A100, NEW, False, ""),
        (H100, "470.256.02", False, "no branch before 520"),
        (B200, NEW, False, "the proprietary kernel modules do not drive"),
        (B200, "550.163.01", True, "no branch before 570"),
        (B200, NEW, True, ""),
    ],
)
def test_a_generation_has_its_branches_and_its_kind_of_module(device, driver, is_open, words):
    found = unserved_cards([pci_card(device)], driver, is_open)
    assert [words in objection for objection in found] == ([True] if words else [])


def test_a_card_that_the_driver_does_not_have_now_need_not_be_served():
    assert unserved_cards([pci_card(A100), pci_card(V100)], NEW, True)
    assert not unserved_cards([pci_card(A100), pci_card(V100, "vfio-pci")], NEW, True)
    assert not unserved_cards([pci_card(A100, None), pci_card(K80, "nouveau")], NEW, True)
    assert unserved_cards([pci_card(V100, None)], NEW, True)


def test_an_image_that_the_engine_cannot_describe_is_named_and_hides_no_other(monkeypatch):
    cuda13 = {"Config": {"Env": base_env("13.0")}, "Architecture": "amd64"}
    answers = {
        "/containers/json?all=1": [{"Id": "c1", "ImageID": "plain"}, {"Id": "c2", "ImageID": "no-history"}],
        "/images/json": [{"Id": image, "RepoTags": None} for image in ("no-manifest", "no-history", "plain")],
        "/images/no-history/json": cuda13,
        "/images/plain/json": cuda13,
        "/images/plain/history": None,
    }

    def ask(_socket, _method, target, timeout):
        if target not in answers:
            raise EngineRefusalError("refused", 404, '{"message": "no match for platform in manifest"}')
        return answers[target]

    monkeypatch.setattr(images, "ask", ask)
    found = list(images.check_repo("a", {"c1": "one", "c2": "two"}, [RTX_5090], "570.124.04"))
    assert [(casualty.text.split()[0], casualty.is_blocking) for casualty in found] == [
        ("no-manifest", False),
        ("no-history", False),
        ("no-history", True),
        ("plain", True),
    ]
    assert found[0].text.endswith("could not be checked in full: no match for platform in manifest")


@pytest.mark.skipif(os.geteuid() != 0, reason="ldconfig needs root to work in another root")
def test_the_trial_image_lets_nvidias_hook_find_debians_libraries(tmp_path):
    with tarfile.open(fileobj=io.BytesIO(root_filesystem([]))) as archive:
        for member in archive:
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    folder = "usr/lib/nvidia/current"
    (tmp_path / folder).mkdir(parents=True)
    next(tmp_path.rglob("libc.so.6")).rename(tmp_path / folder / "libc.so.6")
    # What the hook does: some releases only if there is a cache, and all by way of the image's own settings.
    assert (tmp_path / "etc/ld.so.cache").exists()
    (tmp_path / "etc/ld.so.conf.d").mkdir()
    (tmp_path / "etc/ld.so.conf.d/00-nvcr.conf").write_text(f"/{folder}\n")
    run("ldconfig", "-r", str(tmp_path), "-f", "/etc/ld.so.conf")
    assert f"/{folder}/libc.so.6" in run("ldconfig", "-r", str(tmp_path), "-p").stdout


def test_the_record_of_an_upgrade_opens_as_release_1_1_wrote_it(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "DRIVER_UPGRADE", tmp_path / "driver-upgrade.json")
    record = {
        "cards": {"GPU-1": ["licence"]},
        "companions": ["nvidia-imex"],
        "had_fabric_manager": True,
        "install_boot": "b1",
        "is_installing": True,
        "services": [["a", "c1"]],
    }
    paths.DRIVER_UPGRADE.write_text(json.dumps({"format": 1, **record}))
    assert read_upgrade() == Upgrade(**record)
    paths.DRIVER_UPGRADE.write_text(json.dumps({"format": 1, **record, "cards": []}))
    with pytest.raises(GpugateError, match="Remove it, which lifts the drain"):
        read_upgrade()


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
    typed = {
        "driver_version": " v580.95.05",
        "driver_packages": "[a,b=1:2-3]",
        "driver_wait": "1h 30m",
        "driver_on_timeout": "Stop",
        "driver_cancel": "",
    }
    assert read_section(DriverRequest, typed) == DriverRequest(NEW, (("a", ""), ("b", "1:2-3")), 5400, "stop")


def test_all_mistakes_in_the_variables_are_named_at_once():
    typed = {
        "driver_version": 550.120,
        "driver_packages": ["--purge", "a; b"],
        "driver_wait": 30,
        "driver_on_timeout": "kill",
    }
    with pytest.raises(GpugateError) as raised:
        read_section(DriverRequest, typed)
    places = [line.partition(":")[0].removeprefix("gpugate_driver_") for line in str(raised.value).splitlines()]
    assert places == ["version", "packages[0]", "packages[1]", "wait", "on_timeout"]
