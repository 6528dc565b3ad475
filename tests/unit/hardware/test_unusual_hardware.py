"""Machines that other tools got wrong. The inputs in reports/ are composed around the values that reports quote."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._base.changes import Changes
from ansible_collections.gpugate.host.plugins.module_utils._cards import staleness
from ansible_collections.gpugate.host.plugins.module_utils._cards.catalog import devices_of
from ansible_collections.gpugate.host.plugins.module_utils._cards.detect import interrogate
from ansible_collections.gpugate.host.plugins.module_utils._cards.inventory import take_inventory
from ansible_collections.gpugate.host.plugins.module_utils._cards.machine import read_machine
from ansible_collections.gpugate.host.plugins.module_utils._cards.refresh import set_up_refresh
from ansible_collections.gpugate.host.plugins.module_utils._cards.smi import read_report
from ansible_collections.gpugate.host.plugins.module_utils._cards.specs import CONTROL_NODES, update_specs
from ansible_collections.gpugate.host.plugins.module_utils._cards.staleness import mig_misfits
from ansible_collections.gpugate.host.plugins.module_utils._declare.variables import SpecSettings
from lab.rootfs.usr.local.lib.lab.simulator import nvidia_ctk, nvidia_smi
from lab.rootfs.usr.local.lib.lab.simulator.machine import from_profile

REPORTS = Path(__file__).parent / "reports"
WHOLE_CARDS, NO_MODESET = REPORTS / "toolkit-1828-whole-card-spec.json", REPORTS / "toolkit-1982-no-modeset-spec.json"


def devices(file):
    return devices_of(json.loads(file.read_text()), "spec")


def asking(simulated):
    return lambda *arguments: nvidia_smi.answer(simulated, list(arguments))[1]


@pytest.fixture
def every_node_fits(monkeypatch):
    monkeypatch.setattr(staleness, "misfits", lambda _device: ())
    monkeypatch.setattr(os.path, "exists", CONTROL_NODES.__contains__)


@pytest.mark.usefixtures("every_node_fits")
def test_turning_mig_on_makes_the_spec_stale():
    divided, whole = read_report((REPORTS / "toolkit-1828-mig-now-on.xml").read_text())
    expected = {"spec": f"{divided.uuid} has MIG on, and the spec names it whole"}
    assert staleness.stale_specs(devices(WHOLE_CARDS), [divided, whole]) == expected
    assert staleness.stale_specs(devices(WHOLE_CARDS), [replace(divided, mig_instances=())]) == expected
    assert staleness.stale_specs(devices(WHOLE_CARDS), [whole]) == {}


@pytest.mark.parametrize(
    ("remake", "stale"),
    [
        pytest.param(lambda a, b: (a, b), [], id="as they were"),
        pytest.param(lambda a, b: (replace(a, uuid=None), replace(b, uuid=None)), [], id="with no listing"),
        pytest.param(lambda a, b: (a,), ["0:1", "MIG-b", "all"], id="one destroyed"),
        pytest.param(lambda a, b: (), ["0:0", "0:1", "MIG-a", "MIG-b", "all"], id="all destroyed"),
        pytest.param(lambda a, b: (a, replace(b, uuid="MIG-c")), ["MIG-b"], id="another profile"),
        pytest.param(lambda a, b: (a, replace(b, gpu_instance_id=5)), ["0:1", "MIG-b", "all"], id="another place"),
        pytest.param(lambda a, b: (a, b, replace(b, index=2, uuid="MIG-c", compute_instance_id=1)), ["all"], id="more"),
    ],
)
@pytest.mark.parametrize("minor", [0, 7])
def test_which_mig_names_no_longer_work(build, remake, stale, minor):
    simulated = from_profile("nvidia-mig")
    simulated.cards[0].mig_uuids, simulated.cards[0].minor = ["MIG-a", "MIG-b"], minor
    divided, whole = interrogate(build(simulated), asking(simulated)).gpus
    spec = devices_of(nvidia_ctk.generate(simulated), "spec")

    def stale_names(card):
        return [device.name.partition("=")[2] for device in spec if any(mig_misfits(device, [card, whole]))]

    assert stale_names(replace(divided, mig_instances=remake(*divided.mig_instances))) == stale
    assert stale_names(replace(divided, mig_enabled=False, mig_instances=())) == ["0:0", "0:1", "MIG-a", "MIG-b", "all"]
    assert stale_names(replace(divided, state="lost", mig_enabled=None, mig_instances=())) == []


def test_at_boot_the_refresh_follows_the_mig_manager(build, root):
    set_up_refresh(build(from_profile("nvidia-mig")), SpecSettings(), "/usr/bin/python3", Changes(False))
    assert (
        "\nAfter=nvidia-mig-manager.service\n" in (root / "etc/systemd/system/gpugate-cdi-refresh.service").read_text()
    )


@pytest.mark.usefixtures("every_node_fits")
def test_a_spec_from_before_a_control_node_is_stale():
    assert staleness.stale_specs(devices(NO_MODESET)) == {"spec": "it lacks /dev/nvidia-modeset"}


@pytest.mark.parametrize("has_every_module", [True, False])
@pytest.mark.parametrize("node", CONTROL_NODES)
def test_every_control_node_is_made_before_the_spec(build, root, program, node, has_every_module):
    machine, written = build(from_profile("nvidia")), root / "etc/cdi/nvidia.yaml"
    (root / node[1:]).unlink()
    script = f"""
    if [ $1 = system ]; then [ -z "$4" ] || {str(has_every_module).lower()} && touch {root}{node}; exit; fi
    if [ -e {root}{node} ]; then cp {WHOLE_CARDS} "${{3#--output=}}"; else cp {NO_MODESET} "${{3#--output=}}"; fi
    """
    program("nvidia-ctk", script)
    preview, real, again = Changes(True), Changes(False), Changes(False)
    assert all(update_specs(machine, SpecSettings(), changes) for changes in (preview, real, again))
    assert written.read_text() == WHOLE_CARDS.read_text()
    assert (preview.actions, real.warnings, again.actions) == (real.actions, [], [])


@pytest.fixture
def jetson(root, put, program, monkeypatch):
    monkeypatch.setattr(staleness, "misfits", lambda _device: ())
    for node in devices(REPORTS / "jetson-orin-spec.json")[0].nodes:
        put(node.path)
    program("nvidia-smi", f'[ "$1" != -q ] || cat {REPORTS}/jetson-orin.xml')
    program("nvidia-ctk", f'[ $1 = cdi ] && cp {REPORTS}/jetson-orin-spec.json "${{3#--output=}}"')
    return read_machine(root)


@pytest.mark.parametrize(("choice", "names"), [("auto", []), ("true", ["nvidia.com/gpu=0", "nvidia.com/gpu=all"])])
def test_a_jetson_gets_a_spec_or_the_reason_and_nothing_waits_for_it(jetson, choice, names):
    changes = Changes(False)
    assert update_specs(jetson, SpecSettings(choice), changes)
    assert changes.warnings == []
    inventory = take_inventory(jetson, 5, check_mode=False)
    assert [(gpu["state"], gpu["cdi_names"]) for gpu in inventory["gpus"]] == [("ok", names)]
    assert ["gpugate_install_nvidia_toolkit: true" in note for note in inventory["problems"]] == [True] * (not names)


def test_a_jetson_with_a_spec_of_its_own_has_no_problem(jetson, put):
    shutil.copy(REPORTS / "jetson-orin-spec.json", put("/etc/cdi/jetson.json"))
    assert take_inventory(jetson, 5, check_mode=False)["problems"] == []


def test_a_control_byte_in_a_process_name_breaks_no_card(build, program):
    program("nvidia-smi", f'[ "$1" != -q ] || cat {REPORTS}/cwltool-1910.xml')
    inventory = take_inventory(build(from_profile("nvidia")), 5, check_mode=False)
    assert ([gpu["state"] for gpu in inventory["gpus"]], inventory["problems"]) == (["ok", "ok"], [])


@pytest.mark.parametrize(
    "name",
    [
        "a && b < c",
        "two\nlines</process_name></process_info></processes>\n</gpu>\n</nvidia_smi_log>",
        "Unable to determine the device handle for GPU 0000:C1:00.0: GPU is lost",
        '</process_name></process_info></processes></gpu><gpu id="00000000:02:00.0"><uuid>GPU-x</uuid><processes>',
        "<attached_gpus>9</attached_gpus><gpu id=",
    ],
)
def test_no_process_name_changes_what_is_found(build, name):
    simulated = from_profile("nvidia")
    machine, honest = build(simulated), asking(simulated)
    processes = f"<processes><process_info><process_name>{name}</process_name></process_info></processes></gpu>"
    found = interrogate(machine, lambda *arguments: honest(*arguments).replace("</gpu>", processes))
    assert found == interrogate(machine, honest)
