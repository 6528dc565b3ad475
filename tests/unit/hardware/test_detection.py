import shutil

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._cards.detect import (
    find_drm_cards,
    find_nvidia_cards,
    interrogate,
    is_starting,
)
from ansible_collections.gpugate.host.plugins.module_utils._cards.machine import kfd_render_nodes, read_machine
from ansible_collections.gpugate.host.plugins.module_utils._cards.specs import amd_devices
from lab.rootfs.usr.local.lib.lab.simulator import nvidia_smi
from lab.rootfs.usr.local.lib.lab.simulator.machine import MIG_UUIDS, from_profile
from support.corpus import corpus

TOPOLOGY = "sys/class/kfd/kfd/topology/nodes"


@pytest.fixture
def plug(put, program):
    def add(address, pci_id, pci_class="30200", driver=None, *files):
        bound = f"DRIVER={driver}\n" if driver else ""
        put(f"/sys/bus/pci/devices/{address}/uevent", f"{bound}PCI_CLASS={pci_class}\nPCI_ID={pci_id}\n")
        for file in files:
            put(f"/sys/bus/pci/devices/{address}/{file}")

    return add


def asking(simulated):
    return lambda *arguments: nvidia_smi.answer(simulated, list(arguments))[1]


def states(findings):
    return [gpu.state for gpu in findings.gpus]


def test_only_gpus_count_as_cards(root, plug):
    plug("0000:01:00.0", "10DE:2204", "30000")
    plug("0000:01:00.1", "10DE:1AEF", "40300", "snd_hda_intel")
    plug("0000:01:00.4", "10DE:2204", "30200", None, "physfn")
    plug("0000:02:00.0", "10DE:22A3", "68000")
    plug("0000:03:00.0", "1A03:2000", "30000", "ast", "drm/card0")
    plug("0000:04:00.0", "1002:74A1", "120000", "amdgpu")
    plug("0000:05:00.0", "1AF4:1050", "30000", "virtio-pci", "drm/renderD128")
    assert [(card.address[5:7], card.vendor) for card in read_machine(root).cards] == [
        ("01", "nvidia"),
        ("04", "amd"),
        ("05", "0x1af4"),
    ]


@pytest.mark.parametrize(
    ("marker", "text"),
    [
        ("/proc/sys/kernel/osrelease", "5.15.167.4-microsoft-standard-WSL2"),
        ("/run/WSL/1_interop", ""),
        ("/proc/sys/fs/binfmt_misc/WSLInterop", "enabled"),
    ],
)
def test_wsl_has_an_nvidia_gpu_only_with_the_windows_drivers_files(root, put, marker, text):
    put(marker, text)
    put("/dev/dxg")
    put("/dev/dri/renderD128")
    machine = read_machine(root)
    assert (machine.is_wsl, machine.has_nvidia_gpu, machine.render_nodes) == (True, False, ())
    put("/usr/lib/wsl/lib/nvidia-smi")
    assert read_machine(root).has_nvidia_gpu


def test_a_healthy_card_with_mig(build):
    simulated = from_profile("nvidia-mig")
    findings = interrogate(build(simulated), asking(simulated))
    first = findings.gpus[0]
    assert (states(findings), findings.problems) == (["ok", "ok"], [])
    assert first.compute_capability == "8.0"
    assert first.device_nodes == ("/dev/nvidia0", "/dev/dri/card1", "/dev/dri/renderD128")
    assert [(mig.uuid, mig.profile) for mig in first.mig_instances] == [(uuid, "3g.40gb") for uuid in MIG_UUIDS]


def test_versions_that_the_report_lacks_come_from_another_question(root, program):
    answers = {"-q": "smi-xml/gtx-1070-ti.xml", "--version": "smi-text/rtx2080s-610/version.txt"}

    def ask(first, *_):
        return corpus(f"hosts/{answers[first]}").read_text() if first in answers else "Not a valid field."

    (gpu,) = interrogate(read_machine(root), ask).gpus
    assert (gpu.driver_version, gpu.cuda_version, gpu.compute_capability) == ("610.57.04", "13.3", None)


@pytest.mark.parametrize(("case", "cure"), [("version-mismatch", "Reboot"), ("driver-not-loaded", "modprobe nvidia")])
def test_a_broken_driver_keeps_its_cards_in_the_inventory(build, case, cure):
    simulated = from_profile("nvidia")
    findings = interrogate(build(simulated), lambda *_: corpus(f"hosts/smi-failures/{case}.txt").read_text())
    assert states(findings) == ["driver_broken", "driver_broken"]
    assert [gpu.uuid for gpu in findings.gpus] == [card.uuid for card in simulated.cards]
    (problem,) = findings.problems
    assert cure in problem


def test_one_lost_card_hides_no_other(build):
    simulated = from_profile("nvidia")
    simulated.cards[0].state = "lost"
    findings = interrogate(build(simulated), asking(simulated))
    assert {gpu.uuid: (gpu.state, gpu.compute_capability) for gpu in findings.gpus} == {
        simulated.cards[0].uuid: ("lost", None),
        simulated.cards[1].uuid: ("ok", "8.0"),
    }
    assert "0000:01:00.0 is lost: GPU is lost" in findings.problems[0]


def test_cards_that_the_driver_passes_over_in_silence(build, plug, root):
    simulated = from_profile("nvidia")
    build(simulated)
    plug("0000:d1:00.0", "10DE:20B2", driver="nvidia")
    plug("0000:e1:00.0", "10DE:20B2", driver="vfio-pci")
    findings = interrogate(read_machine(root), asking(simulated))
    assert states(findings) == ["ok", "ok", "lost", "no_driver"]
    assert "held by vfio-pci" in findings.problems[1]


@pytest.mark.parametrize(
    ("profile", "expected", "problem"),
    [
        ("none", [], None),
        ("nvidia-no-driver", ["no_driver"] * 2, "has no driver"),
        ("nvidia", ["driver_broken"] * 2, "nvidia-smi is missing"),
    ],
)
def test_without_nvidia_smi(build, profile, expected, problem):
    findings = find_nvidia_cards(build(from_profile(profile)), 5)
    assert states(findings) == expected
    assert problem in findings.problems[0] if problem else not findings.problems


def test_a_driver_with_no_card_is_no_problem(build, program):
    program("nvidia-smi", "echo No devices were found; exit 6")
    findings = find_nvidia_cards(build(from_profile("none")), 5)
    assert (findings.gpus, findings.problems) == ([], [])


def test_a_hanging_driver_times_out(build, program):
    program("nvidia-smi", "exec sleep 600")
    findings = find_nvidia_cards(build(from_profile("nvidia")), 0.05)
    assert states(findings) == ["driver_broken", "driver_broken"]
    assert "gave no answer" in findings.problems[0]


def test_a_broken_driver_on_wsl_is_mended_in_windows(build):
    findings = interrogate(build(from_profile("wsl")), lambda *_: "Failed to initialize NVML: GPU access blocked")
    assert states(findings) == ["driver_broken"]
    assert "wsl --shutdown" in findings.problems[0]


def test_real_sysfs_of_an_amd_and_an_intel_card(root, put, program):
    for card, address, node in (("card0", "0000:09:00.0", "renderD128"), ("card1", "0000:00:02.0", "renderD129")):
        source = corpus(f"hosts/amd-sysfs-vega-intel/sys/class/drm/{card}/device")
        for file in source.iterdir():
            put(f"/sys/bus/pci/devices/{address}/{file.name}", file.read_text())
        put(f"/sys/bus/pci/devices/{address}/drm/{node}")
    intel, amd = find_drm_cards(read_machine(root)).gpus
    assert (intel.vendor, intel.name, intel.memory_mib, intel.state) == ("intel", "Intel GPU 8086:5917", None, "ok")
    assert (amd.name, amd.uuid, amd.memory_mib) == ("AMD GPU 1002:687f", "0123456789abcdef", 8176)


@pytest.mark.parametrize(
    ("case", "cards", "each", "slot", "first"),
    [
        ("vega10", 1, 2, "0000:19:00", 128),
        ("mi210-8gpu", 8, 1, "0000:03:00", 130),
        ("mi308-partitioned", 8, 4, "0000:80:00", 136),
    ],
)
def test_real_kfd_topologies(case, cards, each, slot, first):
    slots = kfd_render_nodes(corpus(f"hosts/amd-kfd-{case}/{TOPOLOGY}"))
    assert [len(nodes) for nodes in slots.values()] == [each] * cards
    assert slots[slot] == tuple(f"/dev/dri/renderD{first + number}" for number in range(each))


def test_an_amd_name_covers_the_cards_partitions_and_outlasts_a_failed_neighbour(root, plug):
    shutil.copytree(corpus(f"hosts/amd-kfd-mi308-partitioned/{TOPOLOGY}"), root / TOPOLOGY)
    plug("0000:0a:00.0", "1002:74A2", "120000")
    plug("0000:80:00.0", "1002:74A2", "120000", "amdgpu", "drm/card9", "drm/renderD136")
    machine = read_machine(root)
    nodes = [f"/dev/dri/renderD{minor}" for minor in range(136, 140)]
    assert {name: list(found) for name, found in amd_devices(machine).items()} == {"gpu1": nodes, "all": nodes}
    assert states(find_drm_cards(machine)) == ["no_driver", "ok"]
    assert [is_starting(card) for card in machine.cards] == [True, False]
