"""Which cards are sick, by the driver's report and the kernel's log, and when they are well again."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.access import access, observe_cards
from ansible_collections.gpugate.host.plugins.module_utils._access.ledger import Ledger
from ansible_collections.gpugate.host.plugins.module_utils._agent import JournalFormatter
from ansible_collections.gpugate.host.plugins.module_utils._base import paths
from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._cards import health, kernel_log
from ansible_collections.gpugate.host.plugins.module_utils._cards.detect import interrogate, question_driver
from ansible_collections.gpugate.host.plugins.module_utils._cards.health import QUIET_SECONDS
from ansible_collections.gpugate.host.plugins.module_utils._cards.smi import faults_in, read_report
from lab.rootfs.usr.local.lib.lab.simulator import faults, nvidia_smi
from lab.rootfs.usr.local.lib.lab.simulator.lab_hardware import change
from lab.rootfs.usr.local.lib.lab.simulator.machine import from_profile
from support.cards import NOW
from support.corpus import corpus

REPORTS = Path(__file__).parent / "reports"


def found_in(build, report):
    return interrogate(build(from_profile("nvidia")), lambda *arguments: report if "-x" in arguments else "")


def test_a_card_that_the_driver_wants_reset_is_unhealthy_with_the_cure(build):
    found = found_in(build, (REPORTS / "dcgm-263.xml").read_text())
    assert [gpu.state for gpu in found.gpus] == ["unhealthy", "ok"]
    (problem,) = found.problems
    assert problem.startswith("The NVIDIA card at 0000:01:00.0 is unhealthy: the driver asks for a reset.")
    assert f"nvidia-smi --gpu-reset -i {found.gpus[0].uuid}" in problem


def test_a_vgpu_with_no_licence_is_a_problem_that_names_it(build):
    found = found_in(build, (REPORTS / "gpu-operator-628-vgpu.xml").read_text())
    assert ["no vGPU licence" in problem for problem in found.problems] == [True, True]


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("gpu_recovery_action", "Reboot", ("reset", True)),
        ("gpu_recovery_action", "Drain and Reset", ("reset", True)),
        ("gpu_recovery_action", "Drain P2P", ("reset", True)),
        ("gpu_recovery_action", "N/A", None),
        ("gpu_reset_status/reset_required", "Yes", ("reset", True)),
        ("gpu_reset_status/reset_required", "Requested functionality has been deprecated", None),
        ("utilization/gpu_util", "GPU requires reset", ("reset", True)),
        ("remapped_rows/remapped_row_failure", "Yes", ("worn", True)),
        ("remapped_rows/remapped_row_pending", "Yes", ("repair", False)),
        ("retired_pages/pending_retirement", "Yes", ("repair", False)),
        ("ecc_errors/volatile/sram_uncorrectable_parity", "1", ("ecc", True)),
        ("ecc_errors/volatile/double_bit/total", "10", ("ecc", True)),
        ("ecc_errors/volatile/dram_correctable", "70", None),
        ("ecc_errors/aggregate/dram_uncorrectable", "3", None),
        ("fabric/state", "Not Started", ("fabric", True)),
        ("fabric/state", "Not Supported", None),
        ("fabric/health/summary", "Unhealthy", ("fabric", True)),
        ("fabric/health/bandwidth", "Degraded", ("fabric", False)),
        ("vgpu_software_licensed_product/license_status", "Unlicensed (Unrestricted)", ("licence", False)),
        ("vgpu_software_licensed_product/license_status", "Licensed (Expiry: 2027-1-4 9:0:0 GMT)", None),
        ("compute_mode", "Prohibited", ("mode", True)),
        ("compute_mode", "Exclusive_Process", None),
    ],
)
def test_one_reading(path, text, expected):
    card = element = ElementTree.Element("gpu")
    for tag in path.split("/"):
        element = ElementTree.SubElement(element, tag)
    element.text = text
    assert [(fault.kind, fault.is_disabling) for fault in faults_in(card, "0")] == ([expected] if expected else [])


@pytest.mark.parametrize(("status", "count"), [("Success", 0), ("Insufficient Resources", 1)])
def test_a_fabric_that_has_completed(status, count):
    card = ElementTree.fromstring(f"<gpu><fabric><state>Completed</state><status>{status}</status></fabric></gpu>")
    assert len(faults_in(card, "0")) == count


def test_no_recorded_card_is_taken_for_sick_and_the_simulator_uses_their_tags():
    recorded = [file.read_text() for file in corpus("hosts/smi-xml").glob("*.xml")]
    assert {gpu.faults for report in recorded for gpu in read_report(report)} == {()}

    def places(element, above=""):
        return {place for child in element for place in (above + child.tag, *places(child, f"{above}{child.tag}/"))}

    card = from_profile("nvidia").cards[0]
    card.faults = list(faults.FAULTS)
    recorded.append((REPORTS / "gpu-operator-628-vgpu.xml").read_text())
    real = {place for report in recorded for place in places(ElementTree.fromstring(report).find("gpu"))}
    assert places(ElementTree.fromstring(f"<gpu>{faults.report(card)}</gpu>")) <= real


@pytest.mark.parametrize(
    "name",
    [
        "</process_name></process_info></processes><gpu_recovery_action>Reset</gpu_recovery_action><processes>",
        '</processes></gpu><gpu id="00000000:C1:00.0"><uuid>x</uuid><compute_mode>Prohibited</compute_mode><processes>',
        "\nUnable to determine the device handle for GPU0000:C1:00.0: Unknown Error\n",
        "</gpu></nvidia_smi_log>",
        "GPU requires reset",
    ],
)
def test_the_name_of_a_process_makes_no_card_sick(build, name):
    simulated = from_profile("nvidia")

    def ask(*arguments):
        entry = f"<processes><process_info><process_name>{name}</process_name></process_info></processes>"
        return re.sub(r"(?s)<processes>.*?</processes>", lambda _: entry, nvidia_smi.answer(simulated, arguments)[1])

    assert name in ask("-q", "-x")
    assert [gpu.state for gpu in interrogate(build(simulated), ask).gpus] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("message", "event"),
    [
        ("NVRM: Xid (PCI:0000:9b:00): 119, pid=2024380, name=nvidia-smi, Timeout", ("0000:9b:00.0", 119)),
        ("NVRM: Xid (0000:9B:00): 48, An uncorrectable double bit error", ("0000:9b:00.0", 48)),
        ("NVRM: Xid (PCI:0018:01:00 GPU-I:05): 95, pid=7194, Uncontained", ("0018:01:00.0", 95)),
        ("NVRM: Xid (PCI:0000:01:00): 149, NETIR_INT  Fatal   XC0 i0 Link -1", ("0000:01:00.0", 149)),
        ("NVRM: Xid (PCI:0000:01:00): 145, RLW_RXPIPE Nonfatal XC0 i0 Link 00", None),
        ("NVRM: Xid (PCI:0000:01:00): 145, pid=7, name=a, RLW_RXPIPE Nonfatal XC0 i0 Link 00", None),
        ("NVRM: Xid (PCI:0000:01:00): 144, pid='<unknown>', name=<unknown>, SAW_MVB Nonfatal XC1 i0 Link 03", None),
        ("NVRM: Xid (PCI:0000:01:00): 149, pid=7, name=A Nonfatal XC0, NETIR Fatal XC0 i0", ("0000:01:00.0", 149)),
        ("NVRM: Xid (PCI:0000:01:00): 119, pid=7, name=A Nonfatal XC0, Timeout", ("0000:01:00.0", 119)),
        ("NVRM: Xid (PCI:0000:01:00): 46", ("0000:01:00.0", 46)),
        ("NVRM: GPU 0000:01:00.0: GPU has fallen off the bus.", ("0000:01:00.0", 79)),
        ("NVRM: loading NVIDIA UNIX x86_64 Kernel Module  580.95.05", (None, None)),
        *((f"NVRM: Xid (PCI:0000:01:00): {own}, pid=1, name=a", None) for own in (8, 13, 31, 43, 45, 68, 94, 109, 999)),
        ("NVRM: Xid (PCI:0000:01:00): 13, pid=1, name=): 79, GPU has fallen off the bus", None),
        ("NVRM: Xid (PCI:0000:01:00): 31, name=\n4,9,9,-;NVRM: Xid (PCI:0000:01:00): 79, x", None),
        ('audit: name="NVRM: Xid (PCI:0000:01:00): 79, x"', None),
        ("NVRM: Xid (PCI:[4242]: segfault at 0", None),
    ],
)
def test_one_record_of_the_kernels_log(message, event):
    assert kernel_log.read_notices(faults.kernel_record(7, message)) == ([(7, *event)] if event else [])


@pytest.mark.parametrize(("xid", "word"), [(155, "NVLink"), (156, "retired")])
def test_an_xid_is_called_what_nvidia_calls_it(xid, word):
    assert word in kernel_log.fault_of(xid, "0000:01:00.0").cause


def test_a_record_that_a_process_wrote_counts_for_nothing():
    assert kernel_log.read_notices("12,7,100,-;NVRM: Xid (PCI:0000:01:00): 79, x\n") == []


def test_the_simulator_writes_to_no_device(monkeypatch):
    monkeypatch.setattr(faults, "KERNEL_LOG", Path(os.devnull))
    with pytest.raises(SystemExit, match="never writes"):
        change(from_profile("nvidia"), "xid", "0", "79")


class Watched:
    """The warden's duty, on a simulated machine."""

    def __init__(self, folder, build, monkeypatch):
        monkeypatch.setattr(paths, "STATE_DIR", folder)
        for name in ("LEDGER", "HEALTH"):
            monkeypatch.setattr(paths, name, folder / getattr(paths, name).name)
        for module in (health, faults):
            monkeypatch.setattr(module, "KERNEL_LOG", folder / "kmsg")
        monkeypatch.setattr(health, "boot_id", lambda: self.boot)
        monkeypatch.setattr(os, "fsync", lambda _descriptor: None)
        self.simulated, self.boot, self.uptime = from_profile("nvidia"), "first", 0
        self.machine = build(self.simulated)
        self.restart()
        self.after()

    def restart(self):
        self.keeper = health.HealthKeeper(lambda: self.uptime)

    def after(self, *commands, is_sampled=True):
        """Return the numbers of the cordoned cards."""
        for command in commands:
            change(self.simulated, *command.split())
        if is_sampled:
            self.keeper.hear(question_driver(self.machine, lambda *a: nvidia_smi.answer(self.simulated, a)[1]).gpus)
        self.keeper.take_turn(Changes(check_mode=False))
        decided = access(Ledger(on_unhealthy="cordon"), observe_cards(paths.STATE_DIR), NOW)
        return [number for number, card in enumerate(self.simulated.cards) if decided.outage_of([card.uuid])]


@pytest.fixture
def watched(tmp_path, build, monkeypatch):
    return Watched(tmp_path, build, monkeypatch)


@pytest.mark.parametrize("fault", ["reset", "reboot", "ecc", "fabric", "unlicensed"])
def test_a_fault_cordons_its_card_until_the_report_is_clean(watched, fault):
    assert not paths.HEALTH.exists()
    assert watched.after(f"fault 1 {fault}") == [1]
    assert watched.after("reset 1") == []


def test_what_endangers_no_work_cordons_nothing(watched):
    assert watched.after("fault 0 remap-pending", "xid 1 13", "xid 1 31") == []
    assert "waits for a reset" in paths.HEALTH.read_text()


def test_a_broken_driver_neither_sets_nor_lifts_a_cordon(watched):
    watched.after("fault 1 reset")
    assert watched.after("driver mismatch") == [1]


def test_an_xid_needs_no_answer_from_the_driver_and_ends_after_a_quiet_time(watched):
    assert watched.after("xid 0 119", is_sampled=False) == [0]
    watched.uptime += QUIET_SECONDS - 1
    assert watched.after() == [0]
    watched.uptime += 1
    assert watched.after(is_sampled=False) == [0]
    assert watched.after() == []


def test_an_xid_that_the_report_bore_out_ends_with_it(watched):
    watched.after("xid 0 79", "lose-card 0")
    watched.uptime += 2 * QUIET_SECONDS
    assert watched.after() == [0]
    assert watched.after("xid 0 79", is_sampled=False) == [0]
    assert watched.after("restore-card 0") == []


def test_a_record_that_could_not_be_written_or_was_spoilt_is_mended_with_no_further_news(watched):
    obstacle = paths.HEALTH.with_name(".health.json.new")
    obstacle.mkdir()
    assert watched.after("xid 0 119", is_sampled=False) == []
    obstacle.rmdir()
    assert watched.after(is_sampled=False) == [0]
    for spoil in (paths.HEALTH.unlink, lambda: paths.HEALTH.write_text("{")):
        spoil()
        assert watched.after(is_sampled=False) == [0]


def test_a_new_warden_neither_forgets_an_xid_nor_repeats_one(watched):
    watched.after("xid 0 74", "xid 1 48", "fault 1 ecc")
    faults.reset(watched.simulated.cards[1])
    assert watched.after() == [0]
    watched.restart()
    assert watched.after() == [0]


def test_a_cordon_outlasts_a_boot_until_the_driver_has_answered(watched):
    watched.after("xid 0 74")
    health.KERNEL_LOG.unlink()
    watched.boot = "second"
    watched.restart()
    assert watched.after(is_sampled=False) == [0]
    assert watched.after() == []


def test_a_fault_that_disables_is_one_error_in_the_journal(watched, caplog):
    watched.after("fault 0 remap-pending", "fault 1 ecc")
    watched.after()
    lines = map(JournalFormatter().format, caplog.records)
    assert [(line[:3], "is unhealthy" in line) for line in lines] == [("<4>", False), ("<3>", True)]
