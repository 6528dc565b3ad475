"""The specs that the lab's stand-in for nvidia-ctk writes, read as a host reads them."""

import json

import pytest
import yaml

from ansible_collections.gpugate.host.plugins.module_utils._cards.catalog import CardMap, Node, overlap, read_catalog
from lab.rootfs.usr.local.lib.lab.simulator import nvidia_ctk
from lab.rootfs.usr.local.lib.lab.simulator.machine import MIG_UUIDS, from_profile

SOCKET = "/run/nvidia-persistenced/socket"
UUIDS = [card.uuid for card in from_profile("nvidia").cards]


def catalog_of(profile, folder, file="nvidia.yaml", dump=yaml.safe_dump):
    (folder / file).write_text(dump(nvidia_ctk.generate(from_profile(profile), [SOCKET])))
    return read_catalog(folder, (26, 1, 5))


@pytest.mark.parametrize(("file", "dump"), [("nvidia.yaml", yaml.safe_dump), ("nvidia.json", json.dumps)])
def test_names_nodes_mounts_and_hooks(tmp_path, file, dump):
    catalog = catalog_of("nvidia", tmp_path, file, dump)
    assert list(catalog.devices) == [f"nvidia.com/gpu={name}" for name in ("0", "1", *sorted(UUIDS), "all")]
    assert catalog.problems == ()
    device = catalog.devices["nvidia.com/gpu=0"]
    assert device.nodes[0] == Node("/dev/nvidia0", 1195, 0)
    assert "/dev/nvidia-uvm" in [node.path for node in device.shared_nodes]
    assert SOCKET in device.mounts
    assert device.hooks == ("/usr/bin/nvidia-cdi-hook",)


@pytest.mark.parametrize(
    ("profile", "first", "second", "conflict"),
    [
        ("nvidia", "0", "1", False),
        ("nvidia", "0", UUIDS[0], True),
        ("nvidia", "1", UUIDS[0], False),
        ("nvidia", "1", "all", True),
        ("nvidia-mig", "0:0", "0:1", False),
        ("nvidia-mig", "0:0", "1", False),
        ("nvidia-mig", "0:0", MIG_UUIDS[0], True),
        ("nvidia-mig", "0:0", MIG_UUIDS[1], False),
        ("nvidia-mig", "0:1", "all", True),
        ("wsl", "all", "all", True),
    ],
)
def test_which_names_share_a_card(tmp_path, profile, first, second, conflict):
    cards = CardMap(catalog_of(profile, tmp_path), {}, ())
    reached = [cards.of_name(f"nvidia.com/gpu={name}") for name in (first, second)]
    assert bool(overlap(*reached)) == conflict
