"""Finding specs that the engine accepts and that no longer fit the host."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ..._cdi.names import NVIDIA_KIND
from ..._cdi.specs import Device, Node
from ..detect.gpu import Gpu
from .mig import mig_misfits
from .nvidia_spec import CONTROL_NODES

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
