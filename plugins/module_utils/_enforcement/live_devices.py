"""The host's devices at this moment: what the specs say, which nodes exist, and which card is behind each."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from .._cdi.cards import CardMap
from .._cdi.specs import Catalog, read_catalog
from .._common import paths
from .._hardware.detect.kernel_cards import NVIDIA_CARDS, kernel_cards
from .._hardware.detect.machine import platform_of
from .._system.docker.version import installed_engine_version

_GPU_NODES = ("nvidia[0-9]*", "nvidia-caps/*", "dri/card*", "dri/renderD*", "dxg")


@dataclass(frozen=True)
class LiveDevices:
    catalog: Catalog
    card_map: CardMap
    # Each node that exists, by its numbers as systemd spells them: /dev/char/195:0.
    numbers: Mapping[str, str]
    platform: str = "native"


def read_live_devices() -> LiveDevices:
    catalog = read_catalog(paths.CDI_DIR, installed_engine_version())
    numbers = _node_numbers(_node_paths(catalog))
    return LiveDevices(catalog, CardMap(catalog, kernel_cards(), numbers), numbers, platform_of())


def evidence(catalog: Catalog) -> list[Path]:
    """Return the files whose change can change the answer."""
    nodes = map(Path, sorted(_node_paths(catalog)))
    return [*sorted(paths.CDI_DIR.glob("*")), *sorted(NVIDIA_CARDS.glob("*/information")), *nodes]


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
