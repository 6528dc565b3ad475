"""The plan and the holds with real apt, on stand-ins shaped like Ubuntu's packages and NVIDIA's."""

import json
import re
import shutil
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._base.errors import GpugateError
from ansible_collections.gpugate.host.plugins.module_utils._driver import installer, managers, plan
from ansible_collections.gpugate.host.plugins.module_utils._driver.boot import Boot, Signing
from ansible_collections.gpugate.host.plugins.module_utils._driver.installer import release_harmful_holds
from support.drivers import B200, V100, AptRoot, output

pytestmark = pytest.mark.skipif(not shutil.which("apt-get"), reason="There is no apt here")

OLD, NEW, LATER = "570.172.08", "580.95.05", "580.105.08"
KERNEL, NEXT_KERNEL = "6.8.0-85-generic", "6.8.0-87-generic"
PLAIN = Boot((KERNEL,), with_headers=(KERNEL,))
SECURE = Boot((KERNEL,), with_headers=(KERNEL,), signing=Signing())
WITH_DKMS = ["nvidia-headless-580-server-open", "nvidia-utils-580-server"]
SIGNED_MODULES = "linux-modules-nvidia-580-server-open-generic"
SIGNED = ["nvidia-headless-no-dkms-580-server-open", "nvidia-utils-580-server", SIGNED_MODULES]


@pytest.fixture
def apt(tmp_path, monkeypatch):
    return AptRoot(tmp_path, monkeypatch)


def package(name, version, depends="", replaces=""):
    relations = {"Depends": depends, **dict.fromkeys(("Provides", "Conflicts", "Replaces"), replaces)}
    return {"Package": name, "Version": version, **{key: value for key, value in relations.items() if value}}


def names(stanzas):
    return [stanza["Package"] for stanza in stanzas]


def libraries(driver):
    version, branch = f"{driver}-0ubuntu1", f"{driver[:3]}-server"
    common, compute = f"nvidia-kernel-common-{branch}", f"libnvidia-compute-{branch}"
    return [
        package(common, version, replaces="nvidia-kernel-common"),
        package(compute, version, f"{common} (= {version})", "libnvidia-compute"),
        package(f"nvidia-utils-{branch}", version, f"{compute} (= {version})", "nvidia-utils"),
        package(f"nvidia-headless-no-dkms-{branch}-open", version, f"{compute} (= {version})"),
    ]


def dkms(driver):
    version, branch = f"{driver}-0ubuntu1", f"{driver[:3]}-server"
    module = f"nvidia-dkms-{branch}-open"
    return [
        package(module, version, f"nvidia-kernel-common-{branch} (= {version})", "nvidia-dkms-kernel"),
        package(f"nvidia-headless-{branch}-open", version, f"nvidia-headless-no-dkms-{branch}-open, {module}"),
    ]


def kernel(release):
    version = release.removesuffix("-generic")
    return [
        package(f"linux-image-{release}", version),
        package("linux-image-generic", version, f"linux-image-{release}"),
    ]


def signed(driver, release):
    version, branch = f"{release.removesuffix('-generic')}+{driver}", f"{driver[:3]}-server"
    common, module = f"nvidia-kernel-common-{branch}", f"linux-modules-nvidia-{branch}-open"
    needs = f"linux-image-{release}, {common} (>= {driver}), {common} (<= {driver}-1)"
    return [
        package(f"{module}-{release}", version, needs),
        {
            **package(f"{module}-generic", version, f"{module}-{release} (= {version})"),
            "Provides": f"nvidia-dkms-{branch}-open",
        },
    ]


def signed_host(driver, release=KERNEL):
    return libraries(driver) + kernel(release) + signed(driver, release)


def updates():
    return re.findall(r"^Inst (\S+)", output("apt-get", "--simulate", "upgrade", "--with-new-pkgs"), re.MULTILINE)


def test_a_transitional_branch_is_refused_and_the_one_it_leads_to_passes(apt):
    case = json.loads(Path(__file__).with_name("ubuntu-transitional-branch.json").read_text())
    apt.have(case["installed_and_held"], held=names(case["installed_and_held"]))
    apt.offer(case["offered"])
    with pytest.raises(GpugateError, match=r"nvidia-dkms-580-server-open 580.95.05-0ubuntu1, .* and not 570.211.01"):
        apt.plan(case["version"], case["packages"], PLAIN)
    assert "nvidia-dkms-535-server-open" in apt.plan(NEW, WITH_DKMS, PLAIN).removes

    apt.have([stanza for stanza in case["offered"] if "utils-570" in stanza["Package"] or "-580" in stanza["Package"]])
    assert apt.plan(NEW, WITH_DKMS, PLAIN).removes == []
    assert "declare their version" in apt.installer(case["version"], case["packages"], PLAIN).against_next_boot()[0]


def test_secure_boot_takes_signed_modules_or_an_enrolled_key(apt):
    apt.have(signed_host(OLD))
    apt.offer(signed_host(NEW) + dkms(NEW))
    with pytest.raises(GpugateError, match=r"Secure Boot.*mokutil --import .*linux-modules-nvidia-580-"):
        apt.plan(NEW, WITH_DKMS, SECURE)
    assert f"linux-modules-nvidia-580-server-open-{KERNEL}" in apt.plan(NEW, SIGNED, SECURE).installs
    enrolled = Boot((KERNEL,), None, (KERNEL,), Signing(enrolled=b"..ours..", dkms_certificate=b"ours"))
    assert "nvidia-dkms-580-server-open" in apt.plan(NEW, WITH_DKMS, enrolled).installs


@pytest.mark.parametrize(
    ("packages", "boot", "card", "words"),
    [
        (WITH_DKMS, Boot((KERNEL,)), B200, f"Add linux-headers-{KERNEL} to"),
        (WITH_DKMS, Boot((KERNEL, NEXT_KERNEL), None, (KERNEL,)), B200, f"Add linux-headers-{NEXT_KERNEL} to"),
        (WITH_DKMS, PLAIN, V100, "the open kernel modules do not drive"),
        (SIGNED, PLAIN, V100, "the open kernel modules do not drive"),
        (SIGNED[:2], PLAIN, B200, f"No package would bring the module of driver {NEW} for {KERNEL}"),
        (SIGNED, Boot((KERNEL, NEXT_KERNEL)), B200, f"No package would bring the module of .* for {NEXT_KERNEL}"),
    ],
)
def test_what_would_boot_with_no_driver_is_refused(apt, packages, boot, card, words):
    apt.have(signed_host(OLD))
    apt.offer(signed_host(NEW) + dkms(NEW))
    with pytest.raises(GpugateError, match=words):
        apt.plan(NEW, packages, boot, card)


def test_signed_modules_move_within_a_branch_and_bring_their_kernel(apt):
    apt.have(signed_host(NEW), held=names(libraries(NEW)))
    apt.offer(signed_host(LATER, NEXT_KERNEL))
    assert f"linux-image-{NEXT_KERNEL}" in apt.plan(LATER, SIGNED, SECURE).installs
    with pytest.raises(GpugateError, match=f"No package would bring the module of driver {LATER} for {KERNEL}"):
        apt.plan(LATER, SIGNED, Boot((KERNEL,), pinned=KERNEL))


@pytest.mark.parametrize("held_before", [[], names(libraries(NEW)), [SIGNED_MODULES]])
def test_no_hold_keeps_a_later_kernels_signed_module_back(apt, held_before):
    apt.have([*signed_host(NEW), package("docker-ce", "28.1")], held=[*held_before, "docker-ce"])
    apt.offer(signed_host(LATER, NEXT_KERNEL))
    changes = apt.hold(NEW, SIGNED, SECURE)
    assert (bool(changes.actions), len(changes.warnings)) == (bool(held_before), 1)
    assert output("apt-mark", "showhold").split() == ["docker-ce"]
    assert SIGNED_MODULES in re.findall(r"^Inst (\S+)", output("apt-get", "-s", "dist-upgrade"), re.MULTILINE)


def test_harmful_holds_go_with_no_declared_driver_unless_the_kernel_is_held_too(apt, monkeypatch):
    monkeypatch.setattr(managers, "package_manager", lambda _machine: type("Manager", (), {"name": "apt"}))
    apt.offer(signed_host(LATER, NEXT_KERNEL))
    apt.have(signed_host(NEW), held=[*names(libraries(NEW)), "linux-image-generic"])
    release_harmful_holds(Changes(check_mode=False))
    assert updates() == []

    output("apt-mark", "unhold", "linux-image-generic")
    assert sorted(updates()) == sorted(names(kernel(NEXT_KERNEL)))
    release_harmful_holds(Changes(check_mode=False))
    assert output("apt-mark", "showhold") == ""


def test_a_driver_from_dkms_is_held_and_lets_a_kernel_through(apt):
    apt.have(libraries(NEW) + dkms(NEW) + kernel(KERNEL))
    apt.offer(libraries(LATER) + dkms(LATER) + kernel(NEXT_KERNEL))
    assert apt.hold(NEW, WITH_DKMS, PLAIN).actions
    assert not apt.hold(NEW, WITH_DKMS, PLAIN).actions
    assert sorted(updates()) == sorted(names(kernel(NEXT_KERNEL)))


def hgx(driver, suffix):
    version = f"{driver}-1"
    manager = package(f"nvidia-fabricmanager{suffix}", version, replaces="any-fabricmanager")
    return [
        package("nvidia-dkms-open", version),
        manager,
        package(f"nvlink5-{driver[:3]}", version, f"{manager['Package']} (= {version})", "any-nvlink5"),
        package(f"libnvsdm{suffix}", version, replaces="any-libnvsdm"),
        package("nvidia-settings", version),
        package("cuda-compat-13-0", version),
    ]


@pytest.mark.parametrize(("old", "suffix", "new"), [(OLD, "-570", NEW), (NEW, "", LATER), (LATER, "", NEW)])
def test_all_of_the_old_driver_moves_with_it_whatever_its_name(apt, old, suffix, new):
    apt.have(hgx(old, suffix), held=names(hgx(old, suffix)))
    apt.offer(hgx(new, "") + hgx("590.44.01", ""))
    transaction = apt.plan(new, ["nvidia-dkms-open"], PLAIN, B200)
    assert transaction.installs == dict.fromkeys(names(hgx(new, "")), f"{new}-1")


@pytest.mark.parametrize("bystander", ["nvidia-container-toolkit", "libnvme1", "linux-image-6.8.0-1020-nvidia"])
@pytest.mark.parametrize("relation", ["Conflicts", "Depends"])
def test_apt_may_remove_or_unhold_only_parts_of_the_driver(apt, bystander, relation):
    apt.have([package(bystander, "1")], held=[bystander])
    needs = {relation: f"{bystander} (>= 2)" if relation == "Depends" else bystander}
    apt.offer([package(bystander, "2"), {**package("nvidia-dkms-open", f"{NEW}-1"), **needs}])
    with pytest.raises(GpugateError, match=f"no part of the driver: {bystander}"):
        apt.plan(NEW, ["nvidia-dkms-open"], PLAIN)


def test_a_version_that_a_pin_bars_is_not_on_offer(apt):
    apt.offer(hgx(NEW, "") + hgx(LATER, ""))
    (apt.folder / "etc/apt/preferences.d/site").write_text(
        f"Package: nvidia-*\nPin: version {LATER}*\nPin-Priority: -1\n"
    )
    with pytest.raises(GpugateError, match=f"On offer: {NEW}-1. .*lift the pin"):
        apt.plan(LATER, ["nvidia-dkms-open"], PLAIN)


@pytest.mark.parametrize("loaded", [NEW, OLD])
def test_with_nothing_to_install_the_holds_are_mended_and_no_reboot_is_planned_without_a_module(
    apt, monkeypatch, loaded
):
    apt.have(signed_host(NEW), held=names(libraries(NEW)))
    monkeypatch.setattr(paths, "DRIVER_UPGRADE", apt.folder / "driver-upgrade.json")
    monkeypatch.setattr(plan, "nvidia_cards", lambda: [{"driver_version": loaded}])
    monkeypatch.setattr(installer, "read_module", lambda _kernel: None)
    changes, host = Changes(check_mode=False), apt.installer(NEW, SIGNED, Boot((KERNEL, NEXT_KERNEL)))
    lack = f"{NEXT_KERNEL}, the kernel that boots next, has no NVIDIA module"
    if loaded == NEW:
        assert not plan.plan_with(host, changes)["is_due"]
        assert lack in changes.warnings[-1]
    else:
        with pytest.raises(GpugateError, match=lack):
            plan.plan_with(host, changes)
    assert output("apt-mark", "showhold") == ""
