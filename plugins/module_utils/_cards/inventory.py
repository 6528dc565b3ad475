"""Taking the inventory, and recording it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._base.cdi_names import NVIDIA_KIND
from .._base.changes import Changes
from .._base.errors import GpugateError
from .._base.files import INVENTORY, locked_unless, to_json, write_atomically
from .._base.paths import CDI_DIR, RUN_DIR
from .._base.times import utc_now
from .._system.engine.programs import installed_engine_version
from .catalog import Catalog, read_catalog
from .cdi_format import MissingYamlError
from .detect import find_drm_cards, find_nvidia_cards
from .gpu import Detection, Gpu
from .machine import Machine
from .record import Inventory, read_inventory
from .staleness import stale_specs


def record_inventory(machine: Machine, path: Path, timeout: float, changes: Changes) -> dict[str, Any]:
    """The time of the check is recorded at every run, and is no change."""
    inventory = take_inventory(machine, timeout, changes.check_mode)
    with locked_unless(changes.check_mode, machine.path(RUN_DIR / "inventory.lock")):
        INVENTORY.require_room(path)
        before, after = _recorded(path), _timeless(inventory)
        if not changes.check_mode:
            write_atomically(path, to_json(inventory))
    changes.summary = {"before": before, "after": after, "after_header": str(path)}
    changes.actions += [f"write {path}"] if before != after else []
    changes.warnings += inventory["problems"]
    return inventory


def take_inventory(machine: Machine, timeout: float, check_mode: bool) -> dict[str, Any]:
    nvidia, others = find_nvidia_cards(machine, timeout), find_drm_cards(machine)
    findings = Detection(nvidia.gpus + others.gpus, nvidia.problems + others.problems)
    try:
        catalog = read_catalog(machine.path(CDI_DIR), installed_engine_version())
    except MissingYamlError as error:
        # A real run of site.yml would have installed it by now.
        if not check_mode:
            raise
        catalog = Catalog({}, ())
        findings.problems.append(str(error))
    return Inventory(
        recorded_at=utc_now(),
        platform="wsl" if machine.is_wsl else "native",
        machine=os.uname().machine,
        gpus=tuple(_with_names(gpu, catalog) for gpu in findings.gpus),
        cdi_devices=tuple(catalog.devices),
        problems=(
            *findings.problems,
            *_spec_problems(catalog, findings.gpus),
            *_unnamed(machine, catalog, nvidia.gpus),
        ),
    ).to_record()


def _with_names(gpu: Gpu, catalog: Catalog) -> Gpu:
    """A name belongs to every card that one of its own nodes reaches."""
    nodes = set(gpu.device_nodes)
    names = (name for name, device in catalog.devices.items() if any(node.path in nodes for node in device.nodes))
    return replace(gpu, cdi_names=tuple(names))


def _spec_problems(catalog: Catalog, gpus: list[Gpu]) -> list[str]:
    rejected = [
        f"Docker cannot use {problem.file}: {problem.reason}. Correct or remove the file."
        for problem in catalog.problems
    ]
    stale = [
        f"{file} is stale: {reason}. Bring back what is missing, or regenerate the spec with site.yml or its own tool."
        for file, reason in stale_specs(catalog.devices.values(), gpus).items()
    ]
    return rejected + stale


def _unnamed(machine: Machine, catalog: Catalog, nvidia_gpus: list[Gpu]) -> list[str]:
    """`auto` goes by the PCI bus, so it passes over a Jetson, whose toolkit comes with its system."""
    if machine.has_nvidia_gpu or any(name.startswith(f"{NVIDIA_KIND}=") for name in catalog.devices):
        return []
    return [
        f"{gpu.name} is on no PCI bus, and no spec names it, so it cannot be granted. "
        "Set gpugate_install_nvidia_toolkit: true to have its spec generated."
        for gpu in nvidia_gpus
        if not gpu.pci_address
    ]


def _recorded(path: Path) -> str:
    # A damaged record holds nothing that the host cannot tell again.
    with contextlib.suppress(GpugateError):
        if recorded := read_inventory(path):
            return _timeless(recorded)
    return ""


def _timeless(inventory: Mapping[str, object]) -> str:
    return to_json({key: value for key, value in inventory.items() if key != "recorded_at"})
