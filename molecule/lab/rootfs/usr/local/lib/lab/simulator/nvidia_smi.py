"""A stand-in for nvidia-smi: `-q -x`, `-L`, `--query-gpu`, `topo -m` and, from driver 615, `memory-limits`."""

from __future__ import annotations

import signal
import sys
from pathlib import Path

from . import activity, faults
from .machine import STATE, Card, Machine, load, replace_file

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
    if arguments == ["topo", "-m"]:
        return 0, _topology(len(cards))
    if arguments[:1] == ["memory-limits"] and int(machine.driver_version.partition(".")[0]) >= 615:
        return _memory_limits(cards, arguments[1], dict(zip(arguments[2::2], arguments[3::2])))
    if arguments in ([], ["-L"]):
        return 0, "".join(_listing(index, card) for index, card in enumerate(cards))
    return 2, "Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.\n"


def _topology(count: int) -> str:
    """A bridge joins each two neighbours."""
    names = [f"GPU{index}" for index in range(count)]
    rows = [
        [name, *(" X " if other == index else "NV12" if other == index ^ 1 else "SYS" for other in range(count)), "0-1"]
        for index, name in enumerate(names)
    ]
    return "".join("\t".join(row) + "\n" for row in [["", *names, "CPU Affinity"], *rows])


def _memory_limits(cards: list[Card], verb: str, options: dict[str, str]) -> tuple[int, str]:
    """It keeps the figure and caps nothing. While there is a file `no-caps` beside the state, it forgets it."""
    card, cgroup = next((card for card in cards if card.uuid == options["-i"]), None), Path(options["-n"])
    if card is None or not (cgroup / "cgroup.procs").exists():
        return 2, "Invalid Argument\n"
    # By inode, since a container that starts again has a new cgroup of the same name.
    record = STATE.with_name("caps") / f"{card.uuid}.{cgroup.stat().st_ino}"
    if verb == "--set":
        if int(options["--hard-limit"]) > card.memory_mib:
            return 2, "Invalid Argument\n"
        if not STATE.with_name("no-caps").exists():
            replace_file(record, f"{options['--hard-limit']} MiB")
        return 0, ""
    limit = record.read_text() if record.exists() else "max"
    return 0, f"namespace    : {cgroup}\nsoft limit   : 0 MiB\nhard limit   : {limit}\ncurrent used : 0 MiB\n"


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
