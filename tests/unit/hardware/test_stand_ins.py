"""The lab's stand-ins, held to what the real tools printed."""

import re
from xml.etree import ElementTree

import pytest
import yaml

from lab.rootfs.usr.local.lib.lab.simulator import layout, nvidia_ctk, nvidia_smi
from lab.rootfs.usr.local.lib.lab.simulator.lab_hardware import change
from lab.rootfs.usr.local.lib.lab.simulator.machine import BEYOND_DRIVERS, MAJORS, from_profile
from support.corpus import corpus


def text(file):
    return corpus(f"hosts/{file}").read_text()


def like_the_corpus(profile, *changes):
    machine = from_profile(profile)
    for command in ("uvm-major 1240", *changes):
        change(machine, *command.split())
    machine.cards[0].uuid = "GPU-11111111-aaaa-4bbb-8ccc-000000000000"
    machine.cards[1].uuid = "GPU-22222222-aaaa-4bbb-8ccc-000000000001"
    if machine.cards[0].mig_uuids:
        machine.cards[0].mig_uuids = [f"MIG-{str(n + 3) * 8}-aaaa-5bbb-8ccc-00000000000{n}" for n in range(2)]
    return machine


def generated(*arguments):
    """Return the stand-in's spec with the majors that a real machine would have."""
    text = yaml.safe_dump(nvidia_ctk.generate(*arguments))
    return yaml.safe_load(re.sub(r"(?<=major: )\d+", lambda major: str(int(major[0]) - BEYOND_DRIVERS), text))


@pytest.mark.parametrize("profile", ["nvidia", "nvidia-mig", "wsl", "amd"])
def test_no_simulated_node_can_have_a_driver(profile):
    majors = {entry.major for entry in layout.layout(from_profile(profile)).values() if isinstance(entry, layout.Node)}
    assert majors and majors <= set(MAJORS)
    assert min(MAJORS) > 511


def devices(spec):
    return [(device["name"], {**device["containerEdits"], "hooks": None}) for device in spec["devices"]]


def test_a_spec_for_two_cards():
    real = yaml.safe_load(text("ctk-2gpu-drm-persistenced/nvidia.yaml"))
    machine = like_the_corpus("nvidia", "swap-minors", "swap-render-nodes")
    ours = generated(machine, ["/run/nvidia-persistenced/socket"])
    assert (ours["cdiVersion"], ours["kind"], devices(ours)) == (real["cdiVersion"], real["kind"], devices(real))
    assert ours["containerEdits"]["deviceNodes"] == real["containerEdits"]["deviceNodes"]
    assert all(mount in real["containerEdits"]["mounts"] for mount in ours["containerEdits"]["mounts"])


def test_a_spec_with_mig():
    real, ours = yaml.safe_load(text("ctk-mig/nvidia.yaml")), generated(like_the_corpus("nvidia-mig"))
    assert [name for name, _ in devices(ours)] == [name for name, _ in devices(real)]
    assert devices(ours)[:2] == devices(real)[:2]


def test_a_spec_on_wsl():
    real, ours = yaml.safe_load(text("ctk-wsl/nvidia.yaml")), generated(from_profile("wsl"))
    # The lab cannot use the kernel's shared major for miscellaneous devices.
    ours["devices"][0]["containerEdits"]["deviceNodes"][0]["major"] = 10
    assert (ours["cdiVersion"], devices(ours)) == (real["cdiVersion"], devices(real))


@pytest.mark.parametrize(
    ("case", "profile", "changes", "mode"),
    [
        ("no-driver", "nvidia-no-driver", [], "auto"),
        ("driver-not-loaded", "nvidia", ["driver unloaded"], "auto"),
        ("version-mismatch", "nvidia", ["driver mismatch"], "auto"),
        ("one-of-two-gpus-lost", "nvidia", ["lose-card 1"], "auto"),
        ("zero-gpus", "nvidia", ["remove-card 0", "remove-card 1"], "auto"),
        ("wsl-mode-no-dxcore", "nvidia", [], "wsl"),
    ],
)
def test_failures_of_the_generator(case, profile, changes, mode):
    ours = nvidia_ctk.log_line("error", nvidia_ctk.failure(like_the_corpus(profile, *changes), mode))
    assert ours.split(" ", 1)[1] == text(f"ctk-failures/{case}.stderr").splitlines()[-1].split(" ", 1)[1]


@pytest.mark.parametrize(
    ("case", "command"),
    [("driver-not-loaded", "driver unloaded"), ("version-mismatch", "driver mismatch"), ("gpu-lost", "lose-card 0")],
)
def test_failures_of_nvidia_smi(case, command):
    code, output = nvidia_smi.answer(like_the_corpus("nvidia", command), ["-q", "-x"])
    assert code == int(text(f"smi-failures/{case}.rc"))
    assert re.sub(r"\d+", "N", output) == re.sub(r"\d+", "N", text(f"smi-failures/{case}.txt"))


def test_the_report_has_only_elements_that_a_real_one_has():
    def paths(element, above=""):
        here = f"{above}/{element.tag}"
        return {here}.union(*(paths(child, here) for child in element))

    ours = ElementTree.fromstring(nvidia_smi.answer(from_profile("nvidia-mig"), ["-q", "-x"])[1])
    with_mig, with_health = (text(f"smi-xml/{name}.xml") for name in ("a100-sxm4-v12", "dual_a5000-v13"))
    assert paths(ours) <= paths(ElementTree.fromstring(with_mig)) | paths(ElementTree.fromstring(with_health))


def test_a_query_and_a_listing():
    machine = like_the_corpus("nvidia-mig", "remove-card 1", "driver-version 590.48.01")
    card = machine.cards[0]
    card.name, card.address, card.memory_mib = "NVIDIA H100 80GB HBM3", "0000:00:09.0", 81559
    card.uuid, card.mig_uuids = (f"GPU-{(zeros := '00000000-0000-0000-0000-000000000000')}", [f"MIG-{zeros}"])
    query = "--query-gpu=index,uuid,name,driver_version,memory.total,pci.bus_id,mig.mode.current"
    assert nvidia_smi.answer(machine, [query, "--format=csv"]) == (0, text("smi-text/h100-mig-590/query-gpu-cut.csv"))
    assert text("smi-text/h100-mig-590/list.txt").startswith(nvidia_smi.answer(machine, ["-L"])[1])
