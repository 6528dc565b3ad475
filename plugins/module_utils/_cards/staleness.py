"""Whether a spec still fits the host: its nodes, its files, and the way in which each card is divided."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from .._base.cdi_names import NVIDIA_KIND
from .catalog import Device, Node
from .gpu import WORKING, Gpu, MigInstance
from .specs import CONTROL_NODES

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


_REASONS_SHOWN = 3


def stale_specs(devices: Iterable[Device], gpus: Sequence[Gpu] = ()) -> dict[str, str]:
    """Return what is wrong with each stale file."""
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    for device in devices:
        for reason in (*misfits(device), *_wrong_card(device, gpus), *_left_out(device), *mig_misfits(device, gpus)):
            reasons[device.spec_file][reason] = None
    return {file: _summary(list(found)) for file, found in sorted(reasons.items())}


def misfits(device: Device) -> Iterator[str]:
    """Say what keeps a container from starting on the device, or gives it the wrong node."""
    for node in (*device.nodes, *device.shared_nodes):
        yield from _node_misfit(node)
    for path in (*device.mounts, *device.hooks):
        if not os.path.exists(path):
            yield f"{path} is missing"


def _node_misfit(node: Node) -> Iterator[str]:
    try:
        number = os.stat(node.path).st_rdev
    except OSError:
        yield f"{node.path} is missing"
        return
    major, minor = os.major(number), os.minor(number)
    if node.major is not None and (node.major, node.minor) != (major, minor):
        yield f"it gives {node.path} the numbers {node.major}:{node.minor}, and the node has {major}:{minor}"


def _wrong_card(device: Device, gpus: Sequence[Gpu]) -> Iterator[str]:
    named = device.name.partition("=")[2]
    if any(gpu.uuid == named for gpu in gpus):
        for node in device.nodes:
            if any(gpu.uuid != named and node.path in gpu.device_nodes for gpu in gpus):
                yield f"it gives {named} the node {node.path}, which is another card's"


def _left_out(device: Device) -> Iterator[str]:
    listed = {node.path for node in (*device.nodes, *device.shared_nodes)}
    if device.name.startswith(f"{NVIDIA_KIND}=") and any(node.path in CONTROL_NODES for node in device.shared_nodes):
        yield from (f"it lacks {node}" for node in CONTROL_NODES if node not in listed and os.path.exists(node))


def _summary(reasons: Sequence[str]) -> str:
    shown, hidden = "; ".join(reasons[:_REASONS_SHOWN]), len(reasons) - _REASONS_SHOWN
    return f"{shown}; and {hidden} more" if hidden > 0 else shown
