"""The forms that nvidia-smi's output takes, with made-up cards. test_smi_output.py reads recorded ones."""

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._cards import smi
from ansible_collections.gpugate.host.plugins.module_utils._cards.detect import find_nvidia_cards, interrogate
from ansible_collections.gpugate.host.plugins.module_utils._cards.gpu import Gpu, MigInstance
from ansible_collections.gpugate.host.plugins.module_utils._cards.machine import read_machine
from lab.rootfs.usr.local.lib.lab.simulator import nvidia_smi
from lab.rootfs.usr.local.lib.lab.simulator.machine import from_profile

VERSIONS = "<driver_version>555.12.34</driver_version><cuda_version>12.5</cuda_version>"
SLICED = """<gpu id="00000002:B7:00.0">
  <product_name>Example X1</product_name> <product_brand>Tesla</product_brand> <uuid>GPU-one</uuid>
  <mig_devices><mig_device>
    <index>0</index> <gpu_instance_id>7</gpu_instance_id> <compute_instance_id>1</compute_instance_id>
    <fb_memory_usage><total>5000 MiB</total></fb_memory_usage>
  </mig_device></mig_devices>
  <minor_number>3</minor_number> <fb_memory_usage><total>40000 MiB</total></fb_memory_usage>
</gpu>"""
TERSE = """<gpu id="0000:0C:00.0">
  <uuid>GPU-two</uuid> <product_brand>[Not Supported]</product_brand> <minor_number>N/A</minor_number>
  <fb_memory_usage><total>N/A</total></fb_memory_usage> <mig_devices>None</mig_devices>
</gpu>"""


def report(*parts):
    return f'<?xml version="1.0" ?>\n<nvidia_smi_log>{"".join(parts)}</nvidia_smi_log>\n'


def test_a_card_with_all_its_facts():
    assert smi.read_report(report(VERSIONS, SLICED)) == [
        Gpu(
            "nvidia",
            "Example X1",
            uuid="GPU-one",
            pci_address="0002:b7:00.0",
            driver_version="555.12.34",
            cuda_version="12.5",
            brand="Tesla",
            memory_mib=40000,
            mig_instances=(MigInstance(0, 7, 1, 5000),),
            device_nodes=("/dev/nvidia3",),
        )
    ]


def test_what_a_report_cannot_say_is_left_out():
    nameless = '<gpu id="0000:0D:00.0"><uuid>GPU is lost</uuid></gpu>'
    assert smi.read_report(report("<cuda_version>Not Found</cuda_version>", TERSE, nameless)) == [
        Gpu("nvidia", "NVIDIA GPU", uuid="GPU-two", pci_address="0000:0c:00.0")
    ]


def test_a_report_is_found_among_remarks_but_only_whole():
    whole = report(VERSIONS, SLICED, TERSE)
    assert [gpu.uuid for gpu in smi.read_report(f"WARNING: <a remark>\n{whole}bye")] == ["GPU-one", "GPU-two"]
    assert smi.read_report(whole[:-20]) is None
    assert smi.read_report(whole.replace("</gpu>", "", 1)) is None


@pytest.mark.parametrize(
    ("text", "versions"),
    [
        ("NVIDIA-SMI version : 1.2\nDRIVER version : 555.12\nCUDA Version : 12.5\n", ("555.12", "12.5")),
        ("DRIVER version : Deprecated\nKMD version : 615.1.2\nCUDA UMD version : 13.4\n", ("615.1.2", "13.4")),
        ("no such option\n", (None, None)),
    ],
)
def test_versions_under_their_old_and_new_labels(text, versions):
    assert smi.read_versions(text) == versions


def test_a_query_keeps_only_whole_rows():
    text = "uuid, compute_cap\nGPU-one, 8.6\na remark\none, with, commas\nGPU-two, [N/A]\n"
    assert smi.read_query(text) == [
        {"uuid": "GPU-one", "compute_cap": "8.6"},
        {"uuid": "GPU-two", "compute_cap": None},
    ]
    assert smi.read_query("") == []


def test_each_mig_instance_is_listed_under_its_own_card():
    listing = (
        "GPU 0: Example X1 (UUID: GPU-one)\n  MIG 1g.5gb      Device  0: (UUID: MIG-a)\n\n"
        "GPU 1: Example X1 (UUID: GPU-two)\n"
        "GPU 2: Example (X1) (UUID: GPU-three)\n  MIG 1c.2g.10gb  Device  0: (UUID: MIG-b)\n"
    )
    assert smi.read_mig_listing(listing) == {
        ("GPU-one", 0): ("1g.5gb", "MIG-a"),
        ("GPU-three", 0): ("1c.2g.10gb", "MIG-b"),
    }


@pytest.mark.parametrize("card", ["GPU 0000:B7:00.0", "GPU0000:B7:00.0", "GPU3: 0000:B7:00.0", "gpu 00000000:b7:00.0"])
def test_an_unreachable_card_in_each_spelling(card):
    text = f"Unable to determine the device handle for {card}: It fell off.  Try again\n"
    assert smi.unreachable_cards(text) == {"0000:b7:00.0": "It fell off"}


def test_only_the_versions_that_the_report_lacks_are_asked_for(root, program):
    answers = {
        "-q": report("<driver_version>555.12.34</driver_version>", TERSE),
        "--version": "DRIVER version : 1.0\nCUDA Version : 12.5\n",
    }
    (gpu,) = interrogate(read_machine(root), lambda first, *_: answers.get(first, "")).gpus
    assert (gpu.driver_version, gpu.cuda_version, gpu.compute_capability) == ("555.12.34", "12.5", None)


@pytest.mark.parametrize(
    ("answer", "cure"),
    [
        ("NVML reports a version mismatch. More words.", "broken: NVML reports a version mismatch. The driver was"),
        ("It couldn't communicate with the driver.", "Run `modprobe nvidia`"),
        (report(VERSIONS), "nvidia-smi reports no card. See `dmesg`"),
    ],
)
def test_a_broken_driver_gets_the_cure_for_its_symptom(build, answer, cure):
    simulated = from_profile("nvidia")
    findings = interrogate(build(simulated), lambda *_: answer)
    assert [(gpu.uuid, gpu.state) for gpu in findings.gpus] == [(c.uuid, "driver_broken") for c in simulated.cards]
    assert [cure in problem for problem in findings.problems] == [True]


def test_a_card_that_another_driver_holds_is_not_called_broken(root, put, program):
    put("/sys/bus/pci/devices/0000:01:00.0/uevent", "DRIVER=vfio-pci\nPCI_CLASS=30200\nPCI_ID=10DE:1234\n")
    program("nvidia-smi", "echo nothing here; exit 6")
    findings = find_nvidia_cards(read_machine(root), 5)
    assert [gpu.state for gpu in findings.gpus] == ["no_driver"]
    assert ["held by vfio-pci" in problem for problem in findings.problems] == [True]


def test_a_card_on_wsl_has_the_one_node_that_wsl_offers(build):
    simulated = from_profile("wsl")
    findings = interrogate(build(simulated), lambda *arguments: nvidia_smi.answer(simulated, list(arguments))[1])
    assert {(gpu.state, gpu.device_nodes) for gpu in findings.gpus} == {("ok", ("/dev/dxg",))}
