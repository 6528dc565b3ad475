"""The specs that gpugate writes itself. They map device nodes and nothing else."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from ..._common.files import to_json
from ..detect.drm_cards import render_nodes_of
from ..detect.machine import Machine

DRI_FILE = "gpugate-dri.json"
AMD_FILE = "gpugate-amd.json"

NodesByDevice = Mapping[str, Sequence[str]]


def dri_devices(machine: Machine) -> NodesByDevice:
    return {PurePosixPath(node).name: [node] for node in machine.render_nodes}


def amd_devices(machine: Machine) -> NodesByDevice:
    """Cards count in PCI order, working or not, so that one failed driver renames no other card."""
    cards = {
        f"gpu{number}": render_nodes_of(machine, card)
        for number, card in enumerate(machine.cards_of("amd"))
        if card.driver == "amdgpu" and card.render_nodes
    }
    return {**cards, "all": [node for nodes in cards.values() for node in nodes]} if cards else {}


def render_spec(kind: str, devices: NodesByDevice, shared_nodes: Sequence[str]) -> str:
    return to_json(
        {
            "cdiVersion": "0.6.0",
            "kind": kind,
            "annotations": {"managed-by": "gpugate"},
            "devices": [{"name": name, "containerEdits": _edits(nodes)} for name, nodes in devices.items()],
            "containerEdits": _edits(shared_nodes),
        }
    )


def _edits(nodes: Sequence[str]) -> dict[str, object]:
    # With no numbers, the engine asks the host, so none can go stale. The mode is the container's copy's: the host's
    # node belongs to a group that a container's user is not in.
    return {"deviceNodes": [{"path": node, "fileMode": 0o666, "permissions": "rw"} for node in nodes]}
