"""A simulated card's load and processes, as nvidia-smi reports them. The processes are real ones of the host."""

from __future__ import annotations

import contextlib
from pathlib import Path

from .machine import Card, Machine

COMMANDS = ("load", "process", "display", "leak", "idle")
_DEFAULT_MEMORY_MIB = 1024


def change(card: Card, command: str, number: str = "", memory_mib: str = "") -> None:
    if command == "load":
        card.load_percent = int(number)
    elif command == "idle":
        card.load_percent, card.processes, card.leaked_mib = 0, [], 0
    elif command == "leak":
        card.leaked_mib = int(number)
    else:
        others = [process for process in card.processes if process[0] != int(number)]
        kind = "G" if command == "display" else "C"
        card.processes = [*others, (int(number), int(memory_mib or _DEFAULT_MEMORY_MIB), kind)]


def running(card: Card) -> list[tuple[int, int, str, str]]:
    """Return the pid, memory, kind and name of each process that has not ended."""
    found = []
    for pid, memory_mib, kind in card.processes:
        with contextlib.suppress(OSError):
            if command := Path(f"/proc/{pid}/cmdline").read_bytes():
                found.append((pid, memory_mib, kind, command.partition(b"\0")[0].decode(errors="replace")))
    return found


def memory_used_mib(card: Card) -> int:
    return card.leaked_mib + sum(memory_mib for _pid, memory_mib, _kind, _name in running(card))


def report(machine: Machine, card: Card) -> str:
    """Return the end of a card's report. Like the real tool, it prints a process's name as it is."""
    processes = "".join(
        f"""
      <process_info>
        <gpu_instance_id>{1 if card.mig_uuids else "N/A"}</gpu_instance_id>
        <compute_instance_id>{0 if card.mig_uuids else "N/A"}</compute_instance_id>
        <pid>{pid}</pid>
        <type>{kind}</type>
        <process_name>{name}</process_name>
        <used_memory>{memory_mib} MiB</used_memory>
      </process_info>"""
        for pid, memory_mib, kind, name in ([] if machine.wsl else running(card))
    )
    percent = "N/A" if card.mig_uuids or machine.wsl else f"{card.load_percent} %"
    return f"""<utilization><gpu_util>{percent}</gpu_util></utilization>
    <temperature><gpu_temp>{27 + card.load_percent // 2} C</gpu_temp></temperature>
    <gpu_power_readings><power_draw>{67.03 + 3 * card.load_percent:.2f} W</power_draw></gpu_power_readings>
    <processes>{processes}
    </processes>"""
