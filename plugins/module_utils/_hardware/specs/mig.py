"""Whether NVIDIA's spec still fits the way in which each card is divided. Nothing refreshes it when that changes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..._cdi.names import NVIDIA_KIND
from ..._cdi.specs import Device
from ..detect.gpu import WORKING, Gpu, MigInstance

# The driver numbers its capabilities by a fixed table: three of its own, then for each card 15 GPU instances, each of
# which is followed by its 8 compute instances.
_FIRST_MINOR, _MINORS_OF_A_CARD, _MINORS_OF_A_GPU_INSTANCE = 3, 135, 9


def mig_misfits(device: Device, gpus: Sequence[Gpu]) -> Iterator[str]:
    kind, _separator, name = device.name.partition("=")
    nodes = [node.path for node in device.nodes]
    cards, listed = _numbers("/dev/nvidia", nodes), _numbers("/dev/nvidia-caps/nvidia-cap", nodes)
    for gpu in gpus:
        for card in cards & _numbers("/dev/nvidia", gpu.device_nodes):
            first = _FIRST_MINOR + card * _MINORS_OF_A_CARD
            on_card = {minor - first for minor in listed if 0 <= minor - first < _MINORS_OF_A_CARD}
            if kind == NVIDIA_KIND and gpu.state in WORKING and (misfit := _misfit(name, on_card, gpu)):
                yield f"{gpu.uuid} {misfit}"


def _misfit(name: str, listed: set[int], gpu: Gpu) -> str | None:
    if not (gpu.mig_enabled or gpu.mig_instances):
        return "has MIG off, and the spec names instances of it" if listed and gpu.mig_enabled is False else None
    if not listed:
        return "has MIG on, and the spec names it whole"
    by_name = [each for each in gpu.mig_instances if name == each.uuid or name.endswith(f":{each.index}")]
    if not by_name and (":" in name or (name.startswith("MIG-") and all(each.uuid for each in gpu.mig_instances))):
        return f"has no instance {name}"
    existing = {minor for instance in by_name or gpu.mig_instances for minor in _capabilities(instance)}
    fits = listed == existing if by_name or name == "all" else listed <= existing
    return None if fits else "has other MIG instances than the spec names"


def _capabilities(instance: MigInstance) -> tuple[int, int]:
    """Return the minors of an instance's two nodes, counted from its card's first."""
    minor = (instance.gpu_instance_id or 0) * _MINORS_OF_A_GPU_INSTANCE
    return minor, minor + 1 + (instance.compute_instance_id or 0)


def _numbers(prefix: str, nodes: Sequence[str]) -> set[int]:
    return {int(found[1]) for node in nodes if (found := re.fullmatch(rf"{prefix}(\d+)", node))}
