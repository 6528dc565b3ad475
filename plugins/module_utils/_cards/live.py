"""The host's devices at this moment: what the specs say, which nodes exist, and which card is behind each."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from .._base import paths
from .._system.engine.programs import installed_engine_version
from .catalog import CardMap, Cards, Catalog, read_catalog
from .machine import NVIDIA_CARDS, kernel_cards, platform_of

_GPU_NODES = ("nvidia[0-9]*", "nvidia-caps/*", "dri/card*", "dri/renderD*", "dxg")


@dataclass(frozen=True)
class LiveDevices:
    catalog: Catalog
    card_map: CardMap
    # Each node that exists, by its numbers as systemd spells them: /dev/char/195:0.
    numbers: Mapping[str, str]
    platform: str = "native"

    def numbers_of(self, name: str) -> set[str]:
        """Return the numbers of those nodes that a name needs and that exist."""
        device = self.catalog.devices.get(name)
        nodes = (*device.nodes, *device.shared_nodes) if device else ()
        return {self.numbers[node.path] for node in nodes if node.path in self.numbers}

    def cards_behind(self, numbers: Collection[str]) -> Cards:
        return self.card_map.of_nodes(node for node, number in self.numbers.items() if number in numbers)


def read_live_devices() -> LiveDevices:
    catalog = read_catalog(paths.CDI_DIR, installed_engine_version())
    numbers = _node_numbers(_node_paths(catalog))
    return LiveDevices(catalog, CardMap(catalog, kernel_cards(), numbers), numbers, platform_of())


def evidence(catalog: Catalog) -> list[Path]:
    """Return the files whose change can change the answer."""
    nodes = map(Path, sorted(_node_paths(catalog)))
    return [*sorted(paths.CDI_DIR.glob("*")), *sorted(NVIDIA_CARDS.glob("*/information")), *nodes]


def card_nodes() -> list[str]:
    """Return the nodes that belong to a card, whatever the specs say."""
    return sorted(str(path) for pattern in _GPU_NODES for path in Path("/dev").glob(pattern) if path.is_char_device())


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
