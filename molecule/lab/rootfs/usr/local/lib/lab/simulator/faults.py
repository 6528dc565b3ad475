"""A card's faults: how the driver's report shows them, and the XIDs that it logs."""

from __future__ import annotations

import os
import stat
import time
from pathlib import Path

from .machine import Card

COMMANDS = ("fault", "xid", "reset")
# A lab host has no such device, since the kernel is the outer machine's. A plain file takes its place.
KERNEL_LOG = Path("/dev/kmsg")

# The readings of a card that is well.
_WELL = {
    "action": "None",
    "uncorrectable": "0",
    "pending": "No",
    "failure": "No",
    "fabric": "N/A",
    "licence": "",
}
FAULTS = {
    "reset": {"action": "Reset"},
    "reboot": {"action": "Reboot"},
    "ecc": {"uncorrectable": "2"},
    "remap-pending": {"pending": "Yes"},
    "remap-failure": {"failure": "Yes"},
    "fabric": {"fabric": "In Progress"},
    "unlicensed": {"licence": "Unlicensed (Restricted)"},
}
_OUTLAST_A_RESET = ("remap-failure",)
_RECOVERED = "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)"


def change(card: Card, command: str, *values: str) -> None:
    if command == "fault" and values and values[0] in FAULTS:
        card.faults.append(values[0])
    elif command == "xid" and values:
        _log(xid_message(card, *values))
    elif command == "reset":
        reset(card)
        _log(f"NVRM: Xid (PCI:{card.address[:-2]}): 154, {_RECOVERED}")
    else:
        raise SystemExit(f"Choose a fault from {', '.join(FAULTS)}, or an XID's number.")


def reset(card: Card) -> None:
    card.faults = [fault for fault in card.faults if fault in _OUTLAST_A_RESET]


def xid_message(card: Card, number: str, process: str = "python") -> str:
    return f"NVRM: Xid (PCI:{card.address[:-2]}): {int(number)}, pid=4242, name={process}, Ch 00000008"


def kernel_record(sequence: int, message: str) -> str:
    escaped = "".join(
        chr(byte) if 32 <= byte < 127 and byte != 92 else f"\\x{byte:02x}" for byte in os.fsencode(message)
    )
    return f"4,{sequence},{int(time.monotonic() * 1e6)},-;{escaped}\n"


def report(card: Card) -> str:
    shown = {**_WELL, **{key: value for fault in card.faults for key, value in FAULTS[fault].items()}}
    licence = f"<license_status>{shown['licence']}</license_status>"
    return f"""<gpu_recovery_action>{shown["action"]}</gpu_recovery_action>
    {f"<vgpu_software_licensed_product>{licence}</vgpu_software_licensed_product>" if shown["licence"] else ""}
    <ecc_errors><volatile><dram_uncorrectable>{shown["uncorrectable"]}</dram_uncorrectable></volatile></ecc_errors>
    <remapped_rows>
      <remapped_row_pending>{shown["pending"]}</remapped_row_pending>
      <remapped_row_failure>{shown["failure"]}</remapped_row_failure>
    </remapped_rows>
    <fabric><state>{shown["fabric"]}</state><status>N/A</status></fabric>"""


def _log(message: str) -> None:
    if os.path.lexists(KERNEL_LOG) and not stat.S_ISREG(KERNEL_LOG.lstat().st_mode):
        raise SystemExit(f"{KERNEL_LOG} is a real kernel's log, and the simulator never writes to one.")
    with open(KERNEL_LOG, "a") as stream:
        stream.write(kernel_record(stream.tell(), message))
