"""What the kernel shows of a machine's GPUs, and which card is behind each node. This needs no vendor's tool."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .._base.commands import CommandTimeoutError, find_program, run

WSL_LIBRARY_DIR = "/usr/lib/wsl/lib"
WSL_NODE = "/dev/dxg"
KFD_NODE = "/dev/kfd"
# Seconds. With no persistence daemon, a driver starts every card anew for each question.
DRIVER_TIMEOUT = 60

_VENDORS = {"10de": "nvidia", "1002": "amd", "8086": "intel"}
_VENDOR_TITLES = {"nvidia": "NVIDIA", "amd": "AMD", "intel": "Intel"}
_DISPLAY_CONTROLLER = 0x03
_ACCELERATOR = 0x12
_DRM_NODE = re.compile(r"(card|renderD)\d+")


@dataclass(frozen=True)
class PciCard:
    address: str
    pci_id: str
    driver: str | None
    drm_nodes: tuple[str, ...]
    folder: Path

    @property
    def vendor(self) -> str:
        vendor_id = self.pci_id.partition(":")[0]
        return _VENDORS.get(vendor_id, f"0x{vendor_id}")

    @property
    def generic_name(self) -> str:
        return f"{_VENDOR_TITLES.get(self.vendor, 'PCI')} GPU {self.pci_id}"

    @property
    def render_nodes(self) -> tuple[str, ...]:
        return tuple(node for node in self.drm_nodes if node.startswith("/dev/dri/renderD"))


@dataclass(frozen=True)
class Machine:
    root: Path
    is_wsl: bool
    cards: tuple[PciCard, ...]
    render_nodes: tuple[str, ...]
    nvidia_smi: str | None

    def cards_of(self, vendor: str) -> list[PciCard]:
        return [card for card in self.cards if card.vendor == vendor]

    def path(self, absolute: str | Path) -> Path:
        return self.root / Path(absolute).relative_to("/")

    @property
    def has_nvidia_gpu(self) -> bool:
        # WSL hides the real PCI devices, and /dev/dxg is there whoever made the card.
        return self.nvidia_smi is not None if self.is_wsl else bool(self.cards_of("nvidia"))


def read_machine(root: Path = Path("/")) -> Machine:
    if platform_of(root) == "wsl":
        # The folder is not on root's search path, and WSL's one render node belongs to no card.
        program = root / WSL_LIBRARY_DIR.lstrip("/") / "nvidia-smi"
        return Machine(root, True, (), (), str(program) if program.exists() else None)
    functions = map(_read_function, sorted(root.glob("sys/bus/pci/devices/*")))
    render_nodes = drm_paths(node.name for node in root.glob("dev/dri/renderD*"))
    return Machine(root, False, tuple(filter(None, functions)), render_nodes, find_program("nvidia-smi"))


def attribute(path: Path) -> str:
    """Read a file of /sys or /proc. One that is absent, or that its device no longer answers, is empty."""
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def table(path: Path, separator: str) -> dict[str, str]:
    rows = (line.partition(separator) for line in attribute(path).splitlines())
    return {key.strip(): value.strip() for key, _separator, value in rows}


def drm_paths(names: Iterable[str]) -> tuple[str, ...]:
    nodes = sorted({name for name in names if _DRM_NODE.fullmatch(name)}, key=lambda name: (name[0], len(name), name))
    return tuple(f"/dev/dri/{name}" for name in nodes)


def platform_of(root: Path = Path("/")) -> str:
    # A custom kernel may have any name.
    markers = ("run/WSL", "proc/sys/fs/binfmt_misc/WSLInterop")
    release = attribute(root / "proc/sys/kernel/osrelease")
    is_wsl = "microsoft" in release.lower() or any((root / marker).exists() for marker in markers)
    return "wsl" if is_wsl else "native"


def _read_function(folder: Path) -> PciCard | None:
    """Return the function if it is a GPU: not a card's audio or virtual function, nor a server's console chip."""
    uevent = table(folder / "uevent", "=")
    base_class = int(uevent.get("PCI_CLASS", "0"), 16) >> 16
    nodes = drm_paths(node.name for node in folder.glob("drm/*"))
    card = PciCard(folder.name, uevent.get("PCI_ID", "").lower(), uevent.get("DRIVER"), nodes, folder)
    is_gpu_class = base_class == _DISPLAY_CONTROLLER or (base_class == _ACCELERATOR and card.vendor == "amd")
    is_known_card = is_gpu_class and card.vendor in _VENDOR_TITLES and not (folder / "physfn").exists()
    return card if is_known_card or card.render_nodes else None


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
