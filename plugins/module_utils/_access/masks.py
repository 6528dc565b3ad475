"""Keeping restart policies off the cards that are out of service.

A restart makes no request for the gate to refuse, and a fence must stay open for the jobs that still run. So in each
daemon's view a plain file covers the card's nodes. The engine then cannot resolve the name and gives up, and the warden
starts the job once the card is back. A running container has nodes of its own, and notices nothing.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Sequence

from .._base import paths
from .._base.changes import Changes
from .._base.commands import run
from .._cards.live import LiveDevices, card_nodes, read_live_devices
from .._system.mounts import Namespace
from .._system.view import view_of
from .outages import Outage, outage_of, read_outages

# Any plain file that every view has will do.
_MASK = "/proc/version"


def nodes_to_mask(outages: Sequence[Outage], live: LiveDevices) -> set[str]:
    """Spare what a name in service needs, as a MIG instance needs the node of a card whose other instance is out."""
    out: set[str] = set()
    needed: set[str] = set()
    for name, device in live.catalog.devices.items():
        nodes = out if outage_of(outages, name, live.card_map.of_name(name)) else needed
        nodes.update(node.path for node in device.nodes)
    return out - needed


def align_masks(changes: Changes, repos: Collection[str] | None = None) -> None:
    """The caller holds the grants' lock. It runs no program while no card is out and none was."""
    outages, nodes = read_outages(paths.STATE_DIR), card_nodes()
    wanted = nodes_to_mask(outages, read_live_devices()) if outages else set()
    for repo in sorted(repos or (folder.name for folder in paths.repo_config_dir("").glob("*"))):
        if view := view_of(repo):
            with changes.warning_of(f"The daemon of repo {repo} may be wrong about which cards are in service."):
                _align_view(view, nodes, wanted, changes)


def _align_view(view: Namespace, nodes: Sequence[str], wanted: Collection[str], changes: Changes) -> None:
    for node in nodes:
        is_masked = os.path.isfile(f"/proc/{view.pid}/root{node}")
        if is_masked and node not in wanted:
            changes.do(f"show {node} to {view.unit}", view.hide, node)
        elif node in wanted and not is_masked:
            changes.do(f"hide {node} from {view.unit}", _mask, view, node)


def _mask(view: Namespace, node: str) -> None:
    run("nsenter", f"--target={view.pid}", "--mount", "mount", "--no-mtab", "--bind", _MASK, node)
    # An engine remembers each node that it has looked at, until any file leaves the specs' folder.
    tempfile.NamedTemporaryFile(dir=paths.CDI_DIR, prefix=".gpugate-").close()
