"""What a simulated machine is made of, the profiles that it starts from, and where it is kept between boots."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

STATE = Path("/var/lib/lab/machine.json")

# Each is a real machine's major plus this. Linux gives no driver one above 511, so no simulated node is a real device.
BEYOND_DRIVERS = 1000
NVIDIA_MAJOR = 1195
DRM_MAJOR = 1226
CAPS_MAJOR = 1241
KFD_MAJOR = 1242
DXG_MAJOR = 1243
UVM_MAJORS = (1240, 1509, 1510, 1511)
MAJORS = (NVIDIA_MAJOR, DRM_MAJOR, CAPS_MAJOR, KFD_MAJOR, DXG_MAJOR, *UVM_MAJORS)
VIDEO_GID = 44
RENDER_GID = 992
LIBRARY_DIR = "/usr/lib/x86_64-linux-gnu"


@dataclass
class Card:
    vendor: str
    address: str
    name: str
    uuid: str
    memory_mib: int
    minor: int
    drm_card: int
    drm_render: int
    state: str = "present"  # or "removed" from its slot, or "lost" while the machine ran
    mig_uuids: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    load_percent: int = 0
    leaked_mib: int = 0
    # Each is a pid, its MiB, and C for one that computes or G for one that draws.
    processes: list[tuple[int, int, str]] = field(default_factory=list)

    def drm_nodes(self) -> dict[str, int]:
        return {f"card{self.drm_card}": self.drm_card, f"renderD{self.drm_render}": self.drm_render}

    def cap_minors(self, instance: int) -> tuple[int, int]:
        first = 12 + 135 * self.minor + 9 * instance
        return first, first + 1


@dataclass
class Machine:
    cards: list[Card] = field(default_factory=list)
    wsl: bool = False
    toolkit: bool = False
    driver: str = "ok"  # or "absent", "unloaded", "mismatch", "hung"
    driver_version: str = "580.95.05"
    cuda_version: str = "13.0"
    # What a package has installed, and the next boot loads.
    next_driver_version: str | None = None
    indexes_swapped: bool = False
    uvm_major: int = 1510
    uvm_loaded: bool = True
    boot_delay: int = 0
    waiting: bool = False

    def fitted(self, vendor: str | None = None) -> list[Card]:
        return [card for card in self.cards if card.state != "removed" and vendor in (None, card.vendor)]

    def by_index(self) -> list[Card]:
        """Return the NVIDIA cards in the order in which the driver counts them."""
        return self.fitted("nvidia")[:: -1 if self.indexes_swapped else 1]

    @property
    def driver_loaded(self) -> bool:
        return self.driver not in ("absent", "unloaded") and not self.waiting

    @property
    def driver_files(self) -> list[str]:
        """Return the files that a spec mounts. Their names change with the driver's version."""
        if self.wsl:
            store = f"/usr/lib/wsl/drivers/nv_dispi.inf_amd64_{self.driver_version.replace('.', ''):0>16}"
            return ["/usr/lib/wsl/lib/libdxcore.so", f"{store}/libcuda.so.1.1", f"{store}/nvidia-smi"]
        libraries = (f"{LIBRARY_DIR}/{name}.so.{self.driver_version}" for name in ("libcuda", "libnvidia-ml"))
        return ["/usr/bin/nvidia-smi", *libraries]


MIG_UUIDS = ("MIG-1ab00000-0000-5000-8000-00000000000a", "MIG-1ab00000-0000-5000-8000-00000000000b")


def from_profile(profile: str) -> Machine:
    model = "NVIDIA A100-SXM4-80GB"
    first = Card("nvidia", "0000:01:00.0", model, "GPU-1ab00000-0000-4000-8000-000000000000", 81920, 0, 1, 128)
    second = Card("nvidia", "0000:c1:00.0", model, "GPU-1ab11111-1111-4111-8111-111111111111", 81920, 1, 2, 129)
    if profile == "nvidia-mig":
        first.mig_uuids = list(MIG_UUIDS)
    profiles = {
        "none": Machine(),
        "nvidia": Machine([first, second], toolkit=True),
        "nvidia-mig": Machine([first, second], toolkit=True),
        "nvidia-no-toolkit": Machine([first, second]),
        "nvidia-no-driver": Machine([first, second], driver="absent"),
        "wsl": Machine([first, second], wsl=True, toolkit=True, driver_version="581.29"),
        "mixed": Machine(
            [
                first,
                second,
                Card("amd", "0000:43:00.0", "AMD Instinct MI210", "1ab000000000a0d0", 65520, 0, 3, 130),
                Card("amd", "0000:c3:00.0", "AMD Instinct MI210", "1ab000000000a0d1", 65520, 1, 4, 131),
            ],
            toolkit=True,
        ),
        "amd": Machine(
            [
                Card("amd", "0000:43:00.0", "AMD Instinct MI210", "1ab000000000a0d0", 65520, 0, 1, 129),
                Card("amd", "0000:c3:00.0", "AMD Instinct MI210", "1ab000000000a0d1", 65520, 1, 2, 130),
                Card("intel", "0000:00:02.0", "", "", 0, 0, 0, 128),
            ]
        ),
    }
    if profile not in profiles:
        raise SystemExit(f"No hardware profile is called {profile!r}. Choose from {', '.join(profiles)}.")
    return profiles[profile]


def load() -> Machine:
    saved = json.loads(STATE.read_text())
    return Machine(**{**saved, "cards": [Card(**card) for card in saved["cards"]]})


def save(machine: Machine) -> None:
    replace_file(STATE, json.dumps(asdict(machine), indent=2))


def replace_file(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    aside.write_text(text)
    aside.chmod(mode)
    aside.replace(path)
