"""The host's devices at this moment: what the specs say, which nodes exist, and which card is behind each."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..._cdi.cards import CardMap
from ..._cdi.names import NVIDIA_KIND
from ..._cdi.specs import Catalog, read_catalog
from ..._common import paths
from ..._common.commands import CommandTimeoutError, run
from ..engine_version import installed_engine_version

_NVIDIA_CARDS = Path("/proc/driver/nvidia/gpus")
_DRM_NODES = Path("/sys/class/drm")
_KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_GPU_NODES = ("nvidia[0-9]*", "nvidia-caps/*", "dri/card*", "dri/renderD*", "dxg")
_DRIVER_SECONDS = 3
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


@dataclass(frozen=True)
class Survey:
    catalog: Catalog
    card_map: CardMap
    # Each node that exists, by its numbers as systemd spells them: /dev/char/195:0.
    numbers: Mapping[str, str]

    @property
    def platform(self) -> str:
        everything = self.catalog.devices.get(f"{NVIDIA_KIND}=all")
        return "wsl" if everything and any(node.path == "/dev/dxg" for node in everything.nodes) else "native"


def take_survey() -> Survey:
    catalog = read_catalog(paths.CDI_DIR, installed_engine_version())
    numbers = _node_numbers(_node_paths(catalog))
    return Survey(catalog, CardMap(catalog, _kernel_cards(), numbers), numbers)


def evidence(catalog: Catalog) -> list[Path]:
    """Return the files whose change can change a survey."""
    nodes = map(Path, sorted(_node_paths(catalog)))
    return [*sorted(paths.CDI_DIR.glob("*")), *sorted(_NVIDIA_CARDS.glob("*/information")), *nodes]


def _node_paths(catalog: Catalog) -> set[str]:
    # A container can hold a node that no spec names any more.
    found = {str(path) for pattern in _GPU_NODES for path in Path("/dev").glob(pattern)}
    return found | {node.path for device in catalog.devices.values() for node in device.nodes + device.shared_nodes}


def _node_numbers(nodes: Iterable[str]) -> dict[str, str]:
    numbers = {}
    for node in nodes:
        with contextlib.suppress(OSError):
            status = os.stat(node)
            if kind := {stat.S_IFCHR: "char", stat.S_IFBLK: "block"}.get(stat.S_IFMT(status.st_mode)):
                numbers[node] = f"/dev/{kind}/{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}"
    return numbers


def _kernel_cards() -> dict[str, str]:
    """The kernel knows better than a spec, which may date from before the cards were numbered anew."""
    cards = {}
    for node in _DRM_NODES.glob("*"):
        if addresses := _PCI_ADDRESS.findall(os.path.realpath(node / "device")):
            cards[f"/dev/dri/{node.name}"] = f"pci-{addresses[-1]}"
    for properties in _KFD_NODES.glob("*/properties"):
        # The partitions of an AMD card are platform devices; only KFD says where they sit.
        with contextlib.suppress(OSError, KeyError, ValueError):
            kfd = {key: int(value) for key, value in map(str.split, properties.read_text().splitlines())}
            address = f"{kfd['domain']:04x}:{kfd['location_id'] >> 8:02x}:{kfd['location_id'] >> 3 & 31:02x}.0"
            cards.setdefault(f"/dev/dri/renderD{kfd['drm_render_minor']}", f"pci-{address}")
    for information in _NVIDIA_CARDS.glob("*/information"):
        try:
            # A hung driver blocks the reader for good, and the caller may hold the grants' lock.
            text = run("cat", str(information), timeout=_DRIVER_SECONDS, check=False).stdout
        except CommandTimeoutError:
            continue
        uuid = re.search(r"^GPU UUID:\s*(GPU-[0-9a-fA-F-]+)\s*$", text, re.MULTILINE)
        minor = re.search(r"^Device Minor:\s*(\d+)", text, re.MULTILINE)
        if uuid and minor:
            cards[f"/dev/nvidia{minor[1]}"] = cards[f"pci-{information.parent.name.lower()}"] = uuid[1]
    return cards
