"""The files, links and device nodes by which a machine shows its hardware. Nothing here touches the disk."""

from __future__ import annotations

import os
from typing import NamedTuple, Union

from . import activity
from .machine import CAPS_MAJOR, DRM_MAJOR, DXG_MAJOR, KFD_MAJOR, NVIDIA_MAJOR, RENDER_GID, VIDEO_GID, Card, Machine


class File(NamedTuple):
    text: str
    mode: int = 0o644


class Link(NamedTuple):
    target: str


class Node(NamedTuple):
    major: int
    minor: int
    mode: int = 0o666
    gid: int = 0


Entry = Union[File, Link, Node]
Layout = dict[str, Entry]

# The PCI vendor, device and class, and the kernel driver.
_MODELS = {
    "nvidia": (0x10DE, 0x20B2, 0x030200, "nvidia"),
    "amd": (0x1002, 0x740F, 0x038000, "amdgpu"),
    "intel": (0x8086, 0x5917, 0x030000, "i915"),
}
_SIMULATE = "/usr/local/lib/lab/simulate"


def layout(machine: Machine) -> Layout:
    entries = _pci_function("0000:00:1f.0", 0x8086, 0x2918, 0x060100, None)
    if machine.wsl:
        return {**entries, **_wsl(machine)}
    for card in machine.fitted():
        is_driven = machine.driver_loaded if card.vendor == "nvidia" else not machine.waiting
        vendor, device, pci_class, driver = _MODELS[card.vendor]
        entries.update(_pci_function(card.address, vendor, device, pci_class, driver if is_driven else None))
        if is_driven:
            entries.update(_drm(card))
    if machine.driver != "absent" and any(card.vendor == "nvidia" for card in machine.cards):
        entries.update(_driver_files(machine))
        entries[f"/usr/lib/modules/{os.uname().release}/modules.dep"] = File("updates/dkms/nvidia.ko:\n")
    if machine.driver_loaded and machine.fitted("nvidia"):
        entries.update(_nvidia(machine))
    if machine.fitted("amd") and not machine.waiting:
        entries.update(_amd(machine))
    return entries


def _pci_function(address: str, vendor: int, device: int, pci_class: int, driver: str | None) -> Layout:
    home = f"/sys/bus/pci/devices/{address}"
    uevent = f"PCI_CLASS={pci_class:X}\nPCI_ID={vendor:04X}:{device:04X}\nPCI_SLOT_NAME={address}\n"
    entries: Layout = {
        f"{home}/vendor": File(f"{vendor:#06x}\n"),
        f"{home}/device": File(f"{device:#06x}\n"),
        f"{home}/class": File(f"{pci_class:#08x}\n"),
        f"{home}/uevent": File(f"DRIVER={driver}\n{uevent}" if driver else uevent),
    }
    if driver:
        entries[f"{home}/driver"] = Link(f"../../drivers/{driver}")
        entries[f"/sys/bus/pci/drivers/{driver}/{address}"] = Link(f"../../devices/{address}")
    return entries


def _drm(card: Card) -> Layout:
    entries: Layout = {}
    for name, minor in card.drm_nodes().items():
        home = f"bus/pci/devices/{card.address}/drm/{name}"
        entries[f"/sys/{home}/dev"] = File(f"{DRM_MAJOR}:{minor}\n")
        entries[f"/sys/{home}/device"] = Link(f"../../../{card.address}")
        entries[f"/sys/class/drm/{name}"] = Link(f"../../{home}")
        entries[f"/dev/dri/{name}"] = Node(DRM_MAJOR, minor, 0o660, VIDEO_GID if minor < 128 else RENDER_GID)
    return entries


def _nvidia_smi(machine: Machine) -> File:
    """A container has no simulator. There it lists the cards that the kernel lets it open."""
    lines = ["#!/bin/sh", f'[ ! -e {_SIMULATE} ] || exec {_SIMULATE} nvidia_smi "$@"']
    for card in machine.fitted("nvidia"):
        listing = f"echo 'GPU: {card.name} (UUID: {card.uuid})'"
        lines.append(f'case $({{ true </dev/nvidia{card.minor}; }} 2>&1) in *"device or address") {listing} ;; esac')
    return File("\n".join(lines) + "\n", 0o755)


def _driver_files(machine: Machine) -> Layout:
    return {path: _nvidia_smi(machine) if path.endswith("nvidia-smi") else File("") for path in machine.driver_files}


def _nvidia(machine: Machine) -> Layout:
    banner = f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {machine.driver_version}  Release Build\n"
    entries: Layout = {
        "/proc/driver/nvidia/version": File(banner),
        "/dev/nvidiactl": Node(NVIDIA_MAJOR, 255),
        "/dev/nvidia-modeset": Node(NVIDIA_MAJOR, 254),
    }
    if machine.uvm_loaded:
        entries["/dev/nvidia-uvm"] = Node(machine.uvm_major, 0)
        entries["/dev/nvidia-uvm-tools"] = Node(machine.uvm_major, 1)
    for card in machine.fitted("nvidia"):
        entries[f"/dev/nvidia{card.minor}"] = Node(NVIDIA_MAJOR, card.minor)
        entries[f"/proc/driver/nvidia/gpus/{card.address}/information"] = File(
            f"Model: \t\t {card.name}\nIRQ:   \t\t 140\nGPU UUID: \t {card.uuid}\nBus Type: \t PCIe\n"
            f"Bus Location: \t {card.address}\nDevice Minor: \t {card.minor}\nGPU Excluded:\t No\n"
        )
        for instance in range(len(card.mig_uuids)):
            for minor in card.cap_minors(instance):
                entries[f"/dev/nvidia-caps/nvidia-cap{minor}"] = Node(CAPS_MAJOR, minor, 0o444)
    return entries


def _amd(machine: Machine) -> Layout:
    topology = "/sys/class/kfd/kfd/topology/nodes"
    entries: Layout = {
        "/dev/kfd": Node(KFD_MAJOR, 0, 0o660, RENDER_GID),
        # A layout has no empty folders.
        "/sys/class/kfd/kfd/proc/.keep": File(""),
        f"{topology}/0/properties": File("simd_count 0\nlocation_id 0\ndomain 0\ndrm_render_minor 0\n"),
    }
    for number, card in enumerate(machine.fitted("amd"), 1):
        home = f"/sys/bus/pci/devices/{card.address}"
        entries[f"{home}/product_name"] = File(f"{card.name}\n")
        entries[f"{home}/unique_id"] = File(f"{card.uuid}\n")
        entries[f"{home}/mem_info_vram_total"] = File(f"{card.memory_mib << 20}\n")
        entries[f"{home}/mem_info_vram_used"] = File(f"{activity.memory_used_mib(card) << 20}\n")
        entries[f"{home}/gpu_busy_percent"] = File(f"{card.load_percent}\n")
        entries[f"{topology}/{number}/gpu_id"] = File(f"{4000 + number}\n")
        for pid, memory_mib, _kind, _name in activity.running(card):
            entries[f"/sys/class/kfd/kfd/proc/{pid}/vram_{4000 + number}"] = File(f"{memory_mib << 20}\n")
        entries[f"{topology}/{number}/properties"] = File(
            f"simd_count 416\nlocation_id {int(card.address.split(':')[1], 16) << 8}\ndomain 0\n"
            f"drm_render_minor {card.drm_render}\nunique_id {int(card.uuid, 16)}\n"
        )
    return entries


def _wsl(machine: Machine) -> Layout:
    """Windows shows one adapter of its own, and a render node that belongs to no card."""
    return {
        **_pci_function("5f2a:00:00.0", 0x1414, 0x008E, 0x030200, "dxgkrnl"),
        **_driver_files(machine),
        "/usr/lib/wsl/lib/nvidia-smi": _nvidia_smi(machine),
        "/dev/dxg": Node(DXG_MAJOR, 127),
        "/dev/dri/renderD128": Node(DRM_MAJOR, 128, 0o660, RENDER_GID),
    }
