"""What sysfs and /proc say of made-up cards."""

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._cards import machine as kernel_cards
from ansible_collections.gpugate.host.plugins.module_utils._cards.detect import find_drm_cards, is_starting
from ansible_collections.gpugate.host.plugins.module_utils._cards.machine import read_machine
from ansible_collections.gpugate.host.plugins.module_utils._cards.specs import amd_devices

PCI = "/sys/bus/pci/devices"


@pytest.fixture
def card(put, program):
    def plug(address, pci_id, driver=None, render=None, **attributes):
        put(f"{PCI}/{address}/uevent", f"PCI_CLASS=38000\nPCI_ID={pci_id}\n" + (f"DRIVER={driver}\n" if driver else ""))
        for name, text in {**attributes, **({f"drm/renderD{render}": ""} if render else {})}.items():
            put(f"{PCI}/{address}/{name}", f"{text}\n")

    return plug


@pytest.fixture
def topology(root, put):
    """A processor, a card in three partitions, and a whole card on the same bus of another domain."""
    nodes = [(0, 0, 0), (0, 0x4200, 130), (0, 0x4201, 131), (0, 0x4202, 132), (0x10, 0x4218, 140)]
    for number, (domain, location, minor) in enumerate(nodes):
        properties = f"name none\nlocation_id {location}\ndomain {domain}\ndrm_render_minor {minor}\n"
        put(f"{kernel_cards.KFD_NODES}/{number}/properties", properties)
    return root / kernel_cards.KFD_NODES.relative_to("/")


def render_nodes(*minors):
    return tuple(f"/dev/dri/renderD{minor}" for minor in minors)


def test_partitions_belong_to_their_cards_slot(topology):
    assert kernel_cards.kfd_render_nodes(topology) == {
        "0000:42:00": render_nodes(130, 131, 132),
        "0010:42:03": render_nodes(140),
    }


@pytest.mark.parametrize(("version", "target"), [(90010, "gfx90a"), (90402, "gfx942"), (110001, "gfx1101"), (0, None)])
def test_an_amd_card_has_its_rocm_target(root, put, card, version, target):
    card("0000:42:00.0", "1002:0001", "amdgpu", 130)
    put(f"{kernel_cards.KFD_NODES}/1/properties", f"gfx_target_version {version}\ndrm_render_minor 130\n")
    put(f"{kernel_cards.KFD_NODES}/2/properties", "gfx_target_version 100300\ndrm_render_minor 131\n")
    assert [gpu.target for gpu in find_drm_cards(read_machine(root)).gpus] == [target]


def test_an_amd_name_has_all_partitions_and_keeps_its_number_beside_a_dead_card(root, card, topology):
    card("0000:11:00.0", "1002:0001")
    card("0000:42:00.0", "1002:0001", "amdgpu", 130)
    nodes = {name: tuple(found) for name, found in amd_devices(read_machine(root)).items()}
    assert nodes == dict.fromkeys(("gpu1", "all"), render_nodes(130, 131, 132))


def test_cards_are_described_by_what_sysfs_has(root, put, card, topology):
    card("0000:00:02.0", "8086:0002", "xe", 128)
    card("0000:05:00.0", "10DE:0003", "nvidia", 129)
    card("0000:42:00.0", "1002:0001", "amdgpu", 130, product_name="Example", unique_id="5a", mem_info_vram_total=2**34)
    put("/sys/module/amdgpu/version", "6.1.2\n")
    findings = find_drm_cards(read_machine(root))
    assert [(g.name, g.uuid, g.memory_mib, g.driver_version, g.device_nodes) for g in findings.gpus] == [
        ("Intel GPU 8086:0002", None, None, None, render_nodes(128)),
        ("Example", "5a", 16384, "6.1.2", render_nodes(130, 131, 132)),
    ]
    assert findings.problems == []


@pytest.mark.parametrize(
    ("driver", "state", "problem", "may_yet_start"),
    [
        (None, "no_driver", "has no driver", True),
        ("amdgpu", "driver_broken", "has no render node, though amdgpu drives it", True),
        ("vfio-pci", "no_driver", "is held by vfio-pci", False),
    ],
)
def test_a_card_with_no_render_node(root, card, driver, state, problem, may_yet_start):
    card("0000:42:00.0", "1002:0001", driver)
    machine = read_machine(root)
    findings = find_drm_cards(machine)
    assert [gpu.state for gpu in findings.gpus] == [state]
    assert [problem in text for text in findings.problems] == [True]
    assert is_starting(machine.cards[0]) == may_yet_start


def test_each_node_is_traced_to_its_card_and_a_hung_file_hides_no_other(root, put, program, topology, monkeypatch):
    for name, folder in {"KFD_NODES": topology, "_DRM_NODES": root / "drm", "NVIDIA_CARDS": root / "gpus"}.items():
        monkeypatch.setattr(kernel_cards, name, folder)
    monkeypatch.setattr(kernel_cards, "_DRIVER_SECONDS", 1)
    program("cat", 'case "$1" in *:08:*) exec sleep 600;; esac; exec cat "$1"')
    put("/drm/version")
    (root / "drm/renderD129").mkdir()
    (root / "drm/renderD129/device").symlink_to("/made-up/0000:00:01.0/0000:0b:00.0")
    for bus, uuid, minor in (("0B", "GPU-00b1", 1), ("07", "GPU-????", 0), ("08", "GPU-0008", 2)):
        put(f"/gpus/0000:{bus}:00.0/information", f"Model: Example\nGPU UUID: \t {uuid}\nDevice Minor: {minor}\n")
    assert kernel_cards.kernel_cards() == {
        **dict.fromkeys(render_nodes(130, 131, 132), "pci-0000:42:00.0"),
        "/dev/dri/renderD140": "pci-0010:42:03.0",
        "/dev/dri/renderD129": "pci-0000:0b:00.0",
        "/dev/nvidia1": "GPU-00b1",
        "pci-0000:0b:00.0": "GPU-00b1",
    }
