"""Which card is behind each device node, as the kernel's own files tell it."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ..._common.commands import CommandTimeoutError, run
from .machine import drm_paths, table

NVIDIA_CARDS = Path("/proc/driver/nvidia/gpus")
KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")

_DRM_NODES = Path("/sys/class/drm")
_DRIVER_SECONDS = 3
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


class NvidiaInformation(NamedTuple):
    model: str | None
    uuid: str | None
    node: str | None


def read_information(text: str) -> NvidiaInformation:
    """Read a card's `information` file. The UUID is question marks until the driver has started the card."""

    def field(label: str, value: str) -> str | None:
        found = re.search(rf"^{label}:\s*({value})\s*$", text, re.MULTILINE)
        return found[1] if found else None

    minor = field("Device Minor", r"\d+")
    return NvidiaInformation(
        field("Model", r".*\S"), field("GPU UUID", "GPU-[0-9a-fA-F-]+"), minor and f"/dev/nvidia{minor}"
    )


def kfd_render_nodes(topology: Path) -> dict[str, tuple[str, ...]]:
    """Return the render nodes at each PCI slot. KFD counts a card's partitions in the function's bits."""
    names = defaultdict(list)
    for path in topology.glob("*/properties"):
        properties = {key: int(value) for key, value in table(path, " ").items() if value.isdigit()}
        if minor := properties.get("drm_render_minor"):
            location = properties.get("location_id", 0)
            slot = f"{properties.get('domain', 0):04x}:{location >> 8:02x}:{location >> 3 & 31:02x}"
            names[slot].append(f"renderD{minor}")
    return {slot: drm_paths(found) for slot, found in names.items()}


def kfd_target(topology: Path, nodes: Collection[str]) -> str | None:
    """Return the ROCm target of the card that has one of these nodes. KFD writes gfx90a as 90010."""
    for path in topology.glob("*/properties"):
        properties = table(path, " ")
        version = properties.get("gfx_target_version", "")
        if f"/dev/dri/renderD{properties.get('drm_render_minor')}" in nodes and version.isdigit() and int(version):
            return f"gfx{int(version) // 10000}{int(version) // 100 % 100:x}{int(version) % 100:x}"
    return None


def kernel_cards() -> dict[str, str]:
    """Return the card of each node and of each `pci-ADDRESS`. A spec may date from before the cards were renumbered."""
    # The partitions of an AMD card are platform devices; only KFD says where they sit.
    cards = {node: f"pci-{slot}.0" for slot, nodes in kfd_render_nodes(KFD_NODES).items() for node in nodes}
    for entry in _DRM_NODES.glob("*"):
        if addresses := _PCI_ADDRESS.findall(os.path.realpath(entry / "device")):
            cards[f"/dev/dri/{entry.name}"] = f"pci-{addresses[-1]}"
    files = list(NVIDIA_CARDS.glob("*/information"))
    # All at once, so that a hung driver costs one time limit and not one for each card.
    with ThreadPoolExecutor(max(1, len(files))) as pool:
        for file, card in zip(files, pool.map(_ask_driver, files)):
            if card.uuid and card.node:
                cards[card.node] = cards[f"pci-{file.parent.name.lower()}"] = card.uuid
    return cards


def _ask_driver(file: Path) -> NvidiaInformation:
    try:
        # A hung driver blocks the reader for good, and the caller may hold the grants' lock.
        return read_information(run("cat", str(file), timeout=_DRIVER_SECONDS, check=False).stdout)
    except CommandTimeoutError:
        return read_information("")
