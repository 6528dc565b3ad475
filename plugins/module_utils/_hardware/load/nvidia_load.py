"""The load in the report of `nvidia-smi -q -x`. Nothing here runs it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from xml.etree.ElementTree import Element

from .sample import Load, Process

_AMOUNT = re.compile(r"(\d+(?:\.\d+)?) (?:%|MiB|C|W)")
_HAS_LIST = re.compile(r"<processes ?/>|<processes>\s*(None\s*)?<")
# Drivers have moved it twice.
_POWER = ("power_readings/power_draw", "gpu_power_readings/power_draw", "gpu_power_readings/average_power_draw")


def read_load(card: Element, text: str, is_wsl: bool = False) -> Load:
    """`card` is its element with the processes cut off, and `text` is all that was printed for it."""
    instances = [_amount(each, "fb_memory_usage/used") for each in card.findall("mig_devices/mig_device")]
    used = _amount(card, "fb_memory_usage/used")
    if used is None and instances and None not in instances:
        used = sum(filter(None, instances))
    load = Load(
        percent=_amount(card, "utilization/gpu_util"),
        memory_used_mib=used,
        temperature_celsius=_amount(card, "temperature/gpu_temp"),
        power_watts=next((watts for path in _POWER if (watts := _amount(card, path)) is not None), None),
        processes=_each_once(_processes(text)) if _HAS_LIST.search(text) else None,
    )
    # Some of WSL's drivers report no load and no process on a card that is busy.
    return replace(load, percent=load.percent or None, processes=load.processes or None) if is_wsl else load


def _processes(text: str) -> Iterator[Process]:
    """No XML parser can read these, since a process's name may hold any byte. The name is left unread."""
    for entry in text.split("<process_info>")[1:]:
        before_name = entry.partition("<process_name>")[0]
        pid = re.search(r"<pid>([0-9]{1,9})</pid>", before_name)
        if pid:
            memory = re.match(r"\s*<used_memory>([0-9]{1,9}) MiB<", entry.rpartition("</process_name>")[2])
            yield Process(int(pid[1]), int(memory[1]) if memory else None, "<type>G</type>" in before_name)


def _each_once(processes: Iterable[Process]) -> tuple[Process, ...]:
    """The larger claim stands, so that a name which imitates an entry hides no process."""
    ranked = sorted(processes, key=lambda each: (each.pid, not each.is_graphics, each.memory_mib or 0))
    return tuple({each.pid: each for each in ranked}.values())


def _amount(element: Element, path: str) -> int | None:
    found = _AMOUNT.fullmatch(element.findtext(path, "").strip())
    return round(float(found[1])) if found else None
