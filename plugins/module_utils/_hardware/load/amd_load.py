"""The load of an AMD card, from sysfs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path

from ..detect.kernel_cards import KFD_NODES
from ..detect.machine import Machine, PciCard, attribute, table
from .sample import Load, Process

_KFD_PROCESSES = "/sys/class/kfd/kfd/proc"


def read_load(machine: Machine, card: PciCard, nodes: Collection[str]) -> Load:
    used = _number([card.folder / "mem_info_vram_used"], 2**20)
    processes = _processes(machine, nodes)
    # Reading its sensors would wake it.
    if attribute(card.folder / "power/runtime_status") == "suspended":
        return Load(percent=0, memory_used_mib=used, processes=processes)
    return Load(
        percent=_number([card.folder / "gpu_busy_percent"], 1),
        memory_used_mib=used,
        temperature_celsius=_number(sorted(card.folder.glob("hwmon/*/temp[12]_input")), 1000),
        power_watts=_number(
            [*card.folder.glob("hwmon/*/power1_average"), *card.folder.glob("hwmon/*/power1_input")], 10**6
        ),
        processes=processes,
    )


def _processes(machine: Machine, nodes: Collection[str]) -> tuple[Process, ...] | None:
    """KFD lists each ROCm process with its memory on every card, or on every partition of one."""
    ids = [
        attribute(path.with_name("gpu_id"))
        for path in machine.path(KFD_NODES).glob("*/properties")
        if f"/dev/dri/renderD{table(path, ' ').get('drm_render_minor')}" in nodes
    ]
    if not (any(ids) and machine.path(_KFD_PROCESSES).is_dir()):
        return None
    held = {
        int(folder.name): sum(_number([folder / f"vram_{each}"], 1) or 0 for each in ids)
        for folder in machine.path(_KFD_PROCESSES).iterdir()
        if folder.name.isdigit()
    }
    return tuple(Process(pid, size >> 20) for pid, size in sorted(held.items()) if size)


def _number(choices: Iterable[Path], unit: int) -> int | None:
    return next((round(int(text) / unit) for text in map(attribute, choices) if text.isdigit()), None)
