"""What NVIDIA's driver says of its cards in the kernel's log, and what each XID means.

A tenant chooses the names of its processes and files, and those appear in the log. So a record counts only if the
kernel wrote it, and only by its first and last words, which no name can be.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from .gpu import RESEAT, RESET, RESET_OR_REPLACE, Fault

XID_KIND = "xid"
KERNEL_LOG = Path("/dev/kmsg")

_FELL_OFF_THE_BUS = 79
_RECOVERY_ACTION = 154
# Any other number is left alone: an application can cause it, as with 13, 31, 43 and 109, or it needs no action.
MEANINGS = {
    46: ("it has stopped processing", RESET),
    48: ("its memory has had a double-bit ECC error", RESET_OR_REPLACE),
    62: ("its microcontroller has halted", RESET),
    64: ("a row of its memory could not be remapped", RESET_OR_REPLACE),
    _FELL_OFF_THE_BUS: ("it has fallen off the bus", RESEAT),
    95: ("a memory error could not be contained", RESET_OR_REPLACE),
    140: ("it has not recovered from an ECC error", RESET_OR_REPLACE),
    _RECOVERY_ACTION: ("the driver has asked for a recovery action", RESET),
    **dict.fromkeys((119, 120), ("its firmware has failed or does not answer", RESET)),
    **dict.fromkeys((110, 143, 158), ("it has had an internal fault", RESET_OR_REPLACE)),
    **dict.fromkeys((74, 136, *range(144, 151), 155, 156), ("one of its NVLinks has failed", RESET_OR_REPLACE)),
}

# Priorities below 8 are the kernel's own: it gives a higher one to whatever a process writes there.
_RECORD = re.compile(r"[0-7],(\d+),\d+,[^;]*;(NVRM: .*)")
_SLOT = "([0-9a-fA-F]{4,8}):([0-9a-fA-F]{2}:[0-9a-fA-F]{2})"
_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{_SLOT}(?:\.[0-7])?(?: GPU-I:\d+(?: GPU-CI:\d+)?)?\): (\d+),(.*)")
_LOST = re.compile(rf"NVRM: GPU (?:at )?{_SLOT}\.[0-7](?:: GPU)? has fallen off the bus")
# NVLink 5 logs errors that it has recovered from under the same numbers.
_NOT_FATAL = re.compile(r" *[A-Z_0-9]+ +Nonfatal ")


class Notice(NamedTuple):
    sequence: int
    # None for every card.
    address: str | None
    # None where the driver says that all is well again.
    xid: int | None


def fault_of(xid: int, address: str) -> Fault:
    meaning, cure = MEANINGS[xid]
    return Fault(XID_KIND, f"{meaning} (XID {xid})", cure.format(card=address))


def read_notices(records: str) -> list[Notice]:
    """Read text of /dev/kmsg, in which the kernel has escaped every line break within a record."""
    found = filter(None, map(_RECORD.fullmatch, records.split("\n")))
    return list(filter(None, (_notice(int(record[1]), record[2]) for record in found)))


def _notice(sequence: int, message: str) -> Notice | None:
    if message.startswith("NVRM: loading NVIDIA"):
        return Notice(sequence, None, None)
    if lost := _LOST.match(message):
        return Notice(sequence, _address(lost), _FELL_OFF_THE_BUS)
    found = _XID.match(message)
    if not found or int(found[3]) not in MEANINGS or _NOT_FATAL.match(found[4]):
        return None
    is_over = int(found[3]) == _RECOVERY_ACTION and message.endswith("to 0x0 (None)")
    return Notice(sequence, _address(found), None if is_over else int(found[3]))


def _address(slot: re.Match[str]) -> str:
    return f"{int(slot[1], 16):04x}:{slot[2].lower()}.0"


class KernelLog:
    """Gives each record once, starting with the oldest that the kernel still has."""

    def __init__(self) -> None:
        self._descriptor: int | None = None

    def new_notices(self) -> list[Notice]:
        if self._descriptor is None:
            if not KERNEL_LOG.exists():
                return []
            self._descriptor = os.open(KERNEL_LOG, os.O_RDONLY | os.O_NONBLOCK)
        records = []
        while True:
            try:
                records.append(os.read(self._descriptor, 1 << 16))
            except BrokenPipeError:
                # The kernel has overwritten records that were not read yet.
                continue
            except BlockingIOError:
                break
            if not records[-1]:
                break
        return read_notices(b"".join(records).decode(errors="replace"))
