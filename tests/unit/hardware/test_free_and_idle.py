"""Which cards are free, idle or lost, from the driver's report to the sample that the pool acts on."""

import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._cards.detect import find_nvidia_cards, interrogate
from ansible_collections.gpugate.host.plugins.module_utils._cards.load import CardFacts, FactFinder, take_reading
from ansible_collections.gpugate.host.plugins.module_utils._cards.machine import read_machine
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import Sample
from ansible_collections.gpugate.host.plugins.module_utils._cards.smi import read_nvlinks
from ansible_collections.gpugate.host.plugins.module_utils._report.sampler import sample_cards
from lab.rootfs.usr.local.lib.lab.simulator import faults, nvidia_smi
from lab.rootfs.usr.local.lib.lab.simulator.lab_hardware import change
from lab.rootfs.usr.local.lib.lab.simulator.machine import from_profile
from support.cards import card_map
from support.status import holder

REPORTS = Path(__file__).parent / "reports"
DEAD, DESKTOP, ENCODER = (
    (REPORTS / f"{name}.xml").read_text() for name in ("memory-of-a-dead-job", "remote-desktop", "encoder-only")
)
# Its first card is at 100% for no process, and has next to no memory in use.
SPINNING = re.sub("<process_info>.*", "", DEAD).replace("62000 MiB", "4 MiB")
CLEAN = SPINNING.replace("100 %", "0 %")
OFF_THE_BUS = (REPORTS / "off-the-bus.kmsg").read_text()


def adding(report, tags):
    return report.replace("<compute_mode>", f"{tags}<compute_mode>", 1)


@pytest.fixture
def sampled(root, put, program):
    put("/proc/driver/nvidia/version")
    for pid in (2100, 2200, 2300, 4201):
        put(f"/proc/{pid}/cgroup", "0::/user.slice/session-1.scope\n")
        put(f"/proc/{pid}/status", "Uid:\t0\t0\t0\t0\n")

    def first_card(report, holders=(), is_wsl=False):
        machine = replace(read_machine(root), nvidia_smi="nvidia-smi", is_wsl=is_wsl)
        first, second = sample_cards(take_reading(machine, lambda *_: report), holders, {}, None)
        assert second.why_not_free() is None
        return first

    return first_card


NOT_FREE = {
    "a dead job's memory": (DEAD, "has 62000 MiB of memory in use that no live process", True),
    "the same, at rest and unlisted": (CLEAN.replace("4 MiB", "3000 MiB", 1), "has 3000 MiB", True),
    "the same, with no list": (re.sub(r"(?s)<processes>.*?</processes>", "", DEAD), "has 62000 MiB", True),
    "the same, behind a desktop": (DESKTOP.replace("440 MiB", "9430 MiB"), "has 9000 MiB", True),
    "load for nobody": (SPINNING, "has a load of 100%", True),
    "a decoder for nobody": (CLEAN.replace("<decoder_util>0", "<decoder_util>40", 1), "has a load of 40%", True),
    "a large C+G": (DESKTOP.replace(">200 MiB", ">9000 MiB"), "is in use outside the gate, by root", False),
    "a C+G of unknown size": (DESKTOP.replace(">200 MiB", ">N/A"), "is in use outside the gate", False),
    "a small C+G at work": (DESKTOP.replace("<gpu_util>0", "<gpu_util>97", 1), "is in use outside the gate", False),
    "a renderer": (DESKTOP.replace(">160 MiB", ">20000 MiB"), "is in use outside the gate", False),
    "a game": (DESKTOP.replace("C+G", "G").replace("<gpu_util>0", "<gpu_util>97", 1), "is taken up by", False),
    "a desktop that fills it": (DESKTOP.replace("24564", "800", 1), "is taken up by", False),
    "a small computation": (DESKTOP.replace("C+G", "M+C"), "is in use outside the gate", False),
    "a fault": (adding(CLEAN, "<gpu_recovery_action>Reset</gpu_recovery_action>"), "does not work (the driver", False),
}
FREE = {
    "a remote desktop": DESKTOP,
    "a lively desktop": DESKTOP.replace(">160 MiB", ">1448 MiB").replace("<gpu_util>0", "<gpu_util>30", 1),
    "the driver's own memory": CLEAN.replace("4 MiB", "600 MiB", 1),
    "a card that the question woke": adding(SPINNING, "<persistence_mode>Disabled</persistence_mode>"),
    "memory that the system shares": adding(DEAD, "<addressing_mode>ATS</addressing_mode>"),
    "nothing known": re.sub(r"\d+ (MiB|%)", "N/A", SPINNING),
}


@pytest.mark.parametrize(("report", "why", "is_problem"), NOT_FREE.values(), ids=NOT_FREE)
def test_what_keeps_a_card_from_being_free(sampled, report, why, is_problem):
    card = sampled(report)
    assert card.why_not_free().startswith(why)
    assert [why in problem for problem in card.problems()] == [True] * is_problem


@pytest.mark.parametrize("report", FREE.values(), ids=FREE)
def test_what_does_not(sampled, report):
    card = sampled(report)
    assert (card.why_not_free(), card.problems(), card.load.outsiders) == (None, [], [])


def test_a_desktop_is_shown(sampled):
    assert [process.pid for process in sampled(DESKTOP).load.processes] == [2100, 2200, 2300]


def test_what_windows_or_a_repos_job_uses_is_not_held_against_a_card(sampled):
    assert sampled(DEAD, is_wsl=True).why_not_free() is None
    assert sampled(DEAD, [holder("alpha", "train", "GPU-a")]).why_not_free() is None


@pytest.mark.parametrize(
    ("report", "percent"),
    [
        (ENCODER, 95),
        *((ENCODER.replace("encoder_util", f"{engine}_util"), 95) for engine in ("jpeg", "ofa", "memory")),
        (ENCODER.replace("<gpu_util>0 %", "<gpu_util>N/A"), 95),
        (adding(ENCODER.replace("95 %", "0 %"), "<encoder_stats><average_fps>5</average_fps></encoder_stats>"), 1),
        (ENCODER.replace("95 %", "Unknown Error"), None),
        (CLEAN.replace("<gpu_util>0 %", "<gpu_util>N/A"), None),
        (ENCODER.replace("95 %", "N/A"), 0),
        (DESKTOP.replace("<encoder_util>0 %</encoder_util>", "<memory_util>37 %</memory_util>", 1), 0),
    ],
    ids=lambda value: str(value)[:4].strip("<?"),
)
def test_a_card_is_idle_only_if_every_engine_is_known_to_be(sampled, report, percent):
    card = sampled(report)
    assert (card.load.percent, card.is_idle) == (percent, percent == 0)


def test_power_that_has_no_average(sampled):
    readings = "<average_power_draw>N/A</average_power_draw><instant_power_draw>61.4 W</instant_power_draw>"
    assert sampled(adding(CLEAN, f"<gpu_power_readings>{readings}</gpu_power_readings>")).load.power_watts == 61


@pytest.mark.parametrize("command", ["leak 0 9000", f"process 0 {os.getpid()}"], ids=["leak", "process"])
@pytest.mark.parametrize("by_uuid", [True, False])
def test_each_mig_instance_is_judged_alone(build, put, command, by_uuid):
    simulated = from_profile("nvidia-mig")
    whole = simulated.cards[0]
    change(simulated, *command.split())
    put(f"/proc/{os.getpid()}/cgroup", "0::/user.slice\n")
    names = [f"nvidia.com/gpu={name}" for name in (whole.mig_uuids if by_uuid else ("0:0", "0:1"))]
    nodes = {name: ["/dev/nvidia0", f"/dev/nvidia-caps/nvidia-cap{n}"] for n, name in enumerate(names)}
    found = card_map(nodes, {"/dev/nvidia0": whole.uuid})
    machine = replace(build(simulated), nvidia_smi="nvidia-smi")
    reading = take_reading(machine, lambda *arguments: nvidia_smi.answer(simulated, list(arguments))[1])
    sample = Sample("", 0, sample_cards(reading, [], {}, found))
    instances = [sample.card(*found.of_name(name)) for name in names]
    assert [(each.device, each.why_not_free() is None) for each in instances] == [(names[0], False), (names[1], True)]


def test_an_amd_cards_video_engine_is_load_and_its_desktop_is_no_stray(build, put):
    simulated, home = from_profile("amd"), "/sys/bus/pci/devices/0000:43:00.0"
    machine = build(simulated)
    put(f"{home}/vcn_busy_percent", "60\n")

    def problems():
        return [problem for card in sample_cards(take_reading(machine), [], {}, None) for problem in card.problems()]

    assert ["0000:43:00.0 has a load of 60%" in problem for problem in problems()] == [True]
    put(f"{home}/drm/card1/card1-DP-1/enabled", "enabled\n")
    assert problems() == []


UNSUPPORTED = (
    "NVRM: The NVIDIA GPU 0000:41:00.0 (PCI ID: 10de:20b5)\nNVRM: installed in this system is not supported by"
)
LEGACY = "NVRM: The NVIDIA GT 710 GPU installed in this system is\nNVRM:  supported through the NVIDIA 470.xx Legacy"


@pytest.fixture
def unbound(put, program):
    put("/sys/bus/pci/devices/0000:41:00.0/uevent", "PCI_CLASS=30200\nPCI_ID=10DE:20B5\n")
    return lambda override: put("/sys/bus/pci/devices/0000:41:00.0/driver_override", f"{override}\n")


@pytest.mark.parametrize(
    ("log", "override", "state", "words"),
    [
        (OFF_THE_BUS, "(null)", "lost", "is lost: it has fallen off the bus"),
        ("", "(null)", "lost", "is loaded and has not taken it"),
        (faults.kernel_record(1, UNSUPPORTED), "(null)", "no_driver", "is not supported by the installed driver"),
        (faults.kernel_record(1, LEGACY), "(null)", "no_driver", "is not supported by the installed driver"),
        ("", "vfio-pci", "no_driver", "is held by vfio-pci"),
    ],
    ids=["fallen", "silent", "unsupported", "legacy", "set aside"],
)
def test_a_card_that_the_driver_did_not_take(root, put, unbound, log, override, state, words):
    unbound(override)
    put("/dev/kmsg", log)
    found = interrogate(read_machine(root), lambda *_: (REPORTS / "off-the-bus.xml").read_text())
    assert ([gpu.state for gpu in found.gpus], [words in each for each in found.problems]) == (["ok", state], [True])


@pytest.mark.parametrize("has_tool", [True, False])
def test_the_only_card_fell_off_the_bus_so_the_driver_never_loaded(root, put, program, unbound, has_tool):
    put("/dev/kmsg", OFF_THE_BUS)
    if has_tool:
        program("nvidia-smi", 'echo "NVIDIA-SMI has failed because it couldn\'t communicate"')
    found = find_nvidia_cards(read_machine(root), 5)
    assert ([gpu.state for gpu in found.gpus], ["off the bus" in each for each in found.problems]) == (["lost"], [True])


def test_what_a_card_is_built_as_is_asked_again_only_for_another_driver(build):
    simulated, builds, asked = from_profile("nvidia"), FactFinder(), []
    machine = replace(build(simulated), nvidia_smi="nvidia-smi")

    def ask(*arguments):
        asked.append(arguments)
        return nvidia_smi.answer(simulated, list(arguments))[1]

    def first_card():
        return builds.of(take_reading(machine, ask).gpus, machine, ask)[simulated.cards[0].address]

    assert first_card() == first_card() == CardFacts("8.0", None, {simulated.cards[1].address: 12})
    assert asked.count(("topo", "-m")) == 1
    change(simulated, "driver-version", "615.10")
    assert first_card().cap_uuid == simulated.cards[0].uuid


def test_the_matrix_of_links_has_underlined_heads_and_rows_for_adapters():
    matrix = (
        "\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\x1b[0m\n"
        "GPU0\t X \tSYS\tNV4\tPIX\t0-31\nGPU1\tSYS\t X \tNODE\tSYS\t0-31\nGPU2\tNV4\tNODE\t X \tSYS\t32-63\n"
        "NIC0\tPIX\tSYS\tSYS\t X \n\nLegend:\n  NV#  = a bonded set of links\n"
    )
    assert read_nvlinks(matrix) == {0: {2: 4}, 1: {}, 2: {0: 4}}
