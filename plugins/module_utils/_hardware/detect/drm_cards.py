"""AMD, Intel and other cards, which sysfs describes with no vendor's tool."""

from __future__ import annotations

from pathlib import Path

from .gpu import DRIVER_BROKEN, NO_DRIVER, OK, Findings, Gpu
from .kernel_cards import KFD_NODES, kfd_render_nodes, kfd_target
from .machine import Machine, PciCard, attribute, drm_paths

_COMPUTE_DRIVERS = ("amdgpu", "i915", "xe")


def find_drm_cards(machine: Machine) -> Findings:
    findings = Findings()
    for card in machine.cards:
        if card.vendor == "nvidia":
            continue
        state, problem = _health(card)
        findings.gpus.append(_describe(machine, card, state))
        if problem:
            findings.problems.append(f"The {card.generic_name} at {card.address} {problem}")
    return findings


def is_starting(card: PciCard) -> bool:
    """Tell whether a card's driver may yet give it a render node, as it does some seconds into a boot."""
    return card.vendor != "nvidia" and not card.render_nodes and card.driver in (None, *_COMPUTE_DRIVERS)


def render_nodes_of(machine: Machine, card: PciCard) -> tuple[str, ...]:
    """The partitions of an AMD card are not under its PCI device. Only KFD says whose they are."""
    partitions = kfd_render_nodes(machine.path(KFD_NODES)).get(card.address.rpartition(".")[0], ())
    return drm_paths(Path(node).name for node in (*card.render_nodes, *partitions))


def _health(card: PciCard) -> tuple[str, str | None]:
    if card.render_nodes:
        return OK, None
    if card.driver in _COMPUTE_DRIVERS:
        return DRIVER_BROKEN, f"has no render node, though {card.driver} drives it. See `dmesg`, then reboot."
    holder = f"is held by {card.driver}" if card.driver else "has no driver"
    return NO_DRIVER, f"{holder}. To use it here, install and load its GPU driver and firmware."


def _describe(machine: Machine, card: PciCard, state: str) -> Gpu:
    memory = attribute(card.folder / "mem_info_vram_total")
    nodes = (*card.drm_nodes, *render_nodes_of(machine, card))
    return Gpu(
        vendor=card.vendor,
        name=attribute(card.folder / "product_name") or card.generic_name,
        state=state,
        uuid=attribute(card.folder / "unique_id") or None,
        pci_address=card.address,
        # A driver that came with the kernel has no version of its own.
        driver_version=attribute(machine.path(f"/sys/module/{card.driver}/version")) or None if state == OK else None,
        memory_mib=int(memory) >> 20 if memory.isdigit() else None,
        target=kfd_target(machine.path(KFD_NODES), nodes),
        device_nodes=tuple(dict.fromkeys(nodes)),
    )
