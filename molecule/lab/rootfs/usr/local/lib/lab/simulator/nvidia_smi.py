"""A stand-in for nvidia-smi: `-q -x`, `-L` and `--query-gpu`."""

from __future__ import annotations

import signal
import sys

from . import activity, faults
from .machine import Card, Machine, load

_NOT_LOADED = (
    "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver. "
    "Make sure that the latest NVIDIA driver is installed and running.\n\n"
)
_MIG_MEMORY_MIB = 40192


def answer(machine: Machine, arguments: list[str]) -> tuple[int, str]:
    """Return the exit code and the output. Errors go to standard output too."""
    if not machine.driver_loaded:
        return 9, _NOT_LOADED
    if machine.driver == "mismatch":
        return 18, "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 590.48\n"
    options = dict(argument.partition("=")[::2] for argument in arguments)
    cards = [card for card in machine.by_index() if options.get("--id", card.address).lower().endswith(card.address)]
    if not cards:
        return 6, "No devices were found\n"
    for card in cards:
        if card.state == "lost":
            cause = "GPU is lost. Reboot the system to recover this GPU"
            return 15, f"Unable to determine the device handle for GPU {card.address.upper()}: {cause}\n"
    if {"-q", "-x"} <= set(options):
        return 0, _report(machine, cards)
    if "--query-gpu" in options:
        return _query(machine, cards, options["--query-gpu"].split(","), options.get("--format", ""))
    if arguments in ([], ["-L"]):
        return 0, "".join(_listing(index, card) for index, card in enumerate(cards))
    return 2, "Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.\n"


def _bus_id(card: Card) -> str:
    return f"0000{card.address.upper()}"


def _listing(index: int, card: Card) -> str:
    instances = (f"  MIG 3g.40gb     Device  {n}: (UUID: {uuid})\n" for n, uuid in enumerate(card.mig_uuids))
    return f"GPU {index}: {card.name} (UUID: {card.uuid})\n{''.join(instances)}"


def _query(machine: Machine, cards: list[Card], fields: list[str], style: str) -> tuple[int, str]:
    rows = [] if "noheader" in style else [[name.replace("memory.total", "memory.total [MiB]") for name in fields]]
    for card in cards:
        values = {
            "index": str(machine.by_index().index(card)),
            "uuid": card.uuid,
            "name": card.name,
            "driver_version": machine.driver_version,
            "memory.total": f"{card.memory_mib} MiB",
            "pci.bus_id": _bus_id(card),
            "mig.mode.current": "Enabled" if card.mig_uuids else "Disabled",
            "compute_cap": "8.0",
        }
        for name in fields:
            if name not in values:
                return 2, f'Field "{name}" is not a valid field to query.\n\n'
        rows.append([values[name] for name in fields])
    return 0, "".join(f"{', '.join(row)}\n" for row in rows)


def _report(machine: Machine, cards: list[Card]) -> str:
    return f"""<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
  <driver_version>{machine.driver_version}</driver_version>
  <cuda_version>{machine.cuda_version}</cuda_version>
  <attached_gpus>{len(cards)}</attached_gpus>
{"".join(_card_report(machine, card) for card in cards)}</nvidia_smi_log>
"""


def _card_report(machine: Machine, card: Card) -> str:
    instances = "".join(
        f"""
      <mig_device>
        <index>{index}</index>
        <gpu_instance_id>{index + 1}</gpu_instance_id>
        <compute_instance_id>0</compute_instance_id>
        <fb_memory_usage>
          <total>{_MIG_MEMORY_MIB} MiB</total>
          <used>{0 if index else activity.memory_used_mib(card)} MiB</used>
        </fb_memory_usage>
      </mig_device>"""
        for index in range(len(card.mig_uuids))
    )
    return f"""  <gpu id="{_bus_id(card)}">
    <product_name>{card.name}</product_name>
    <product_brand>NVIDIA</product_brand>
    <mig_mode><current_mig>{"Enabled" if instances else "Disabled"}</current_mig></mig_mode>
    <mig_devices>{instances or "None"}</mig_devices>
    <uuid>{card.uuid}</uuid>
    <minor_number>{"N/A" if machine.wsl else card.minor}</minor_number>
    <pci><pci_bus_id>{_bus_id(card)}</pci_bus_id></pci>
    <fb_memory_usage>
      <total>{card.memory_mib} MiB</total>
      <used>{activity.memory_used_mib(card)} MiB</used>
    </fb_memory_usage>
    {faults.report(card)}
    {activity.report(machine, card)}
  </gpu>
"""


def main(arguments: list[str]) -> int:
    machine = load()
    if machine.driver == "hung":
        signal.pause()
    code, output = answer(machine, arguments)
    print(output, end="")
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
