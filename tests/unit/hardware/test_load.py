"""What the cards are doing, read from real reports, from the simulator's, and from sysfs."""

import os
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._cards import load as reading
from ansible_collections.gpugate.host.plugins.module_utils._cards.load import locate, nvidia_load
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import Load, Process
from ansible_collections.gpugate.host.plugins.module_utils._cards.smi import card_sections
from lab.rootfs.usr.local.lib.lab.simulator import activity, nvidia_smi
from lab.rootfs.usr.local.lib.lab.simulator.lab_hardware import change
from lab.rootfs.usr.local.lib.lab.simulator.machine import from_profile
from support.corpus import corpus

FIRST, SECOND = "0000:01:00.0", "0000:c1:00.0"
PID, ID = os.getpid(), "c" * 64


def simulated(profile, *changes):
    machine = from_profile(profile)
    for command in changes:
        change(machine, *command.split())
    return machine


@pytest.fixture
def read(build, put):
    put(f"/proc/{PID}/cgroup", f"0::/gpugate.slice/gpugate-g.x.slice/gpugate-view@g-x.service/jobs/{ID}\n")
    put(f"/proc/{PID}/comm", "python\n")

    def take(machine, asked=None):
        def ask(*arguments):
            ([] if asked is None else asked).append(arguments)
            return nvidia_smi.answer(machine, list(arguments))[1]

        return reading.take_reading(replace(build(machine), nvidia_smi="nvidia-smi"), ask)

    return take


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("tesla-t4", Load(0, 1032, 40, 27, (Process(675, 22, True), Process(5762, 1005)))),
        ("dual_a5000-v13", Load(0, 22437, 13, 6, (Process(100477, 22430),))),
        ("rtx-3060-v12", Load(0, 116, 42, 12, ())),
        ("a100-sxm4-v12", Load(None, 50, 27, 67, ())),
        ("gtx-1070-ti", Load(0, 42, 39, None, None)),
        ("COMPOSED-gb10-na-memory", Load()),
    ],
)
def test_recorded_reports(file, expected):
    assert nvidia_load(*card_sections(corpus(f"hosts/smi-xml/{file}.xml").read_text())[0]) == expected


def test_the_simulator_lists_a_process_as_a_real_report_does():
    ours = nvidia_smi.answer(simulated("nvidia", f"process 0 {PID}"), ["-q", "-x"])[1]
    real = corpus("hosts/smi-xml/tesla-t4.xml").read_text()
    shapes = [
        [(child.tag, child.text.split()[1:]) for child in ElementTree.fromstring(text).find(".//process_info")]
        for text in (ours, real)
    ]
    assert shapes[0] == shapes[1]


def test_one_question_gives_the_load_and_the_processes(read):
    asked = []
    found = read(simulated("nvidia", "load 0 80", f"process 0 {PID} 2000"), asked)
    process = Process(PID, 2000, False, "python", "g-x", ID[:12], ID)
    assert found.loads == {FIRST: Load(80, 2000, 67, 307, (process,)), SECOND: Load(0, 0, 27, 67, ())}
    assert asked == [("-q", "-x")]


@pytest.mark.parametrize("profile", ["nvidia-mig", "wsl"])
def test_what_the_driver_cannot_say_is_unknown(read, profile):
    assert read(simulated(profile, "load 0 80")).loads[FIRST].percent is None


def test_on_wsl_neither_a_zero_nor_an_empty_list_is_believed():
    section = card_sections(nvidia_smi.answer(simulated("nvidia"), ["-q", "-x"])[1])[0]
    assert nvidia_load(*section, is_wsl=True) == Load(None, 0, 27, 67, None)


def test_a_mig_card_with_no_total_adds_up_its_instances():
    instance = "<mig_device><fb_memory_usage><used>12 MiB</used></fb_memory_usage></mig_device>"
    card = ElementTree.fromstring(f"<gpu><mig_devices>{instance * 2}</mig_devices></gpu>")
    assert nvidia_load(card, "").memory_used_mib == 24


def test_a_lost_card_hides_no_other(read):
    found = read(simulated("nvidia", "load 1 5", "lose-card 0"))
    assert {key: load.percent for key, load in found.loads.items()} == {SECOND: 5}
    assert {gpu.pci_address: gpu.state for gpu in found.gpus} == {FIRST: "lost", SECOND: "ok"}


def test_a_driver_that_is_unloaded_is_not_asked_and_so_stays_unloaded(read):
    asked = []
    assert (read(simulated("nvidia", "driver unloaded"), asked).loads, asked) == ({}, [])


def test_a_driver_that_hangs_is_broken(build, program, monkeypatch):
    program("nvidia-smi", "exec sleep 60")
    program("timeout", 'exec timeout "$@"')
    monkeypatch.setattr(reading, "DRIVER_TIMEOUT", 0.05)
    found = reading.take_reading(build(simulated("nvidia")))
    assert ([gpu.state for gpu in found.gpus], found.loads) == (["driver_broken"] * 2, {})
    assert "gave no answer" in found.problems[0]


@pytest.mark.parametrize(
    "name",
    [
        "\x01\ufffd & <b>",
        "</process_name><used_memory>1 MiB</used_memory>",
        f"</process_name><used_memory>500 MiB</used_memory><process_info><pid>{PID}</pid><type>G</type><process_name>",
        '</processes></gpu><gpu id="00000000:C1:00.0"><utilization><gpu_util>99 %</gpu_util></utilization>',
    ],
)
def test_a_process_name_changes_no_figure(read, monkeypatch, name):
    monkeypatch.setattr(activity, "running", lambda card: [(PID, 500, "C", name)] if card.processes else [])
    loads = read(simulated("nvidia", f"process 0 {PID}")).loads
    assert [(process.name, process.memory_mib) for process in loads[FIRST].processes] == [("python", 500)]
    assert loads[SECOND] == Load(0, 0, 27, 67, ())


def test_amd_cards_come_from_sysfs_and_a_sleeping_one_is_not_woken(read, put):
    home = "/sys/bus/pci/devices"
    put(f"{home}/0000:43:00.0/hwmon/hwmon3/temp1_input", "51000\n")
    put(f"{home}/0000:43:00.0/hwmon/hwmon3/power1_input", "210000000\n")
    put(f"{home}/0000:c3:00.0/power/runtime_status", "suspended\n")
    put(f"/sys/class/kfd/kfd/proc/{PID}/vram_4002", "0\n")
    loads = read(simulated("amd", "load 0 70", f"process 0 {PID} 300", "load 1 50")).loads
    assert loads == {
        "0000:43:00.0": Load(70, 300, 51, 210, (Process(PID, 300, False, "python", "g-x", ID[:12], ID),)),
        "0000:c3:00.0": Load(0, 0, processes=()),
    }


@pytest.mark.parametrize(
    ("cgroup", "repo", "container", "account"),
    [
        (f"/gpugate.slice/gpugate-a.slice/gpugate-view@a.service/jobs/{ID}/inner", "a", ID[:12], None),
        ("/gpugate.slice/gpugate-a.slice/gpugate-engine@a.service", "a", None, None),
        (f"/system.slice/docker-{ID}.scope", None, ID[:12], None),
        ("/user.slice/user-0.slice/session-1.scope", None, None, "root"),
        (
            f"/user.slice/user@0.service/gpugate.slice/gpugate-a.slice/gpugate-view@a.service/jobs/{ID}",
            None,
            None,
            "root",
        ),
    ],
)
def test_a_cgroup_says_whose_a_process_is(root, put, cgroup, repo, container, account):
    put("/proc/7/cgroup", f"0::{cgroup}\n")
    put("/proc/7/status", "Name:\tx\nUid:\t0\t0\t0\t0\n")
    found = locate(Process(7), root / "proc")
    assert (found.repo, found.container, found.account) == (repo, container, account)
    assert locate(Process(8), root / "proc") is None
