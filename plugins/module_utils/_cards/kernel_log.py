"""What NVIDIA's driver says of its cards in the kernel's log, and what each XID means.

A tenant chooses the names of its processes and files, and those appear in the log. So a record counts only if the
kernel wrote it, and only by its first and last words, which no name can be.
"""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path
from typing import NamedTuple

from .gpu import RESEAT, RESET, RESET_OR_REPLACE, Fault

XID_KIND = "xid"
KERNEL_LOG = Path("/dev/kmsg")

_FELL_OFF_THE_BUS = 79
_RECOVERY_ACTION = 154
# These are logged for errors that the link has recovered from too.
_NVLINK_5 = range(144, 151)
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
    110: ("it has had a security fault", RESET_OR_REPLACE),
    143: ("it has failed to start", RESET_OR_REPLACE),
    156: ("a faulty part of it has been retired, which takes effect at a reset", RESET),
    158: ("it has had a fatal timeout", RESET_OR_REPLACE),
    **dict.fromkeys((74, 136, *_NVLINK_5, 155), ("one of its NVLinks has failed", RESET_OR_REPLACE)),
}

# Priorities below 8 are the kernel's own: it gives a higher one to whatever a process writes there.
_RECORD = re.compile(r"[0-7],(\d+),\d+,[^;]*;(NVRM: .*)")
_SLOT = "([0-9a-fA-F]{4,8}):([0-9a-fA-F]{2}:[0-9a-fA-F]{2})"
_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{_SLOT}(?:\.[0-7])?(?: GPU-I:\d+(?: GPU-CI:\d+)?)?\): (\d{{1,9}})(,.*|)$")
_LOST = re.compile(rf"NVRM: GPU (?:at )?{_SLOT}\.[0-7](?:: GPU)? has fallen off the bus")
# The last such word counts, since a process's name may come before it.
_SEVERITY = re.compile(r".*[ ,](Nonfatal|Fatal) ")
# What the driver says of a card that it does not take, in one record of several lines.
_AT_PROBE = re.compile(rf"NVRM: (?:The NVIDIA )?GPU (?:at )?{_SLOT}\.[0-7]")
_LINE_BREAK = re.compile(r" *\\x0a(?:NVRM:)? *")
_UNSUPPORTED = re.compile(r"is not supported by|requires use of the NVIDIA open")
_LEGACY = re.compile(r"NVRM: The NVIDIA .* GPU installed in this system is supported through the NVIDIA \S+ Legacy")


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
    return list(filter(None, itertools.starmap(_notice, _messages(records))))


class DriverRefusals(NamedTuple):
    """The cards that the driver would not take, by their addresses."""

    off_the_bus: frozenset[str] = frozenset()
    unsupported: frozenset[str] = frozenset()
    # It has passed over a card that only an older branch supports, which it names by its model alone.
    has_legacy_card: bool = False


def read_refusals(records: str) -> DriverRefusals:
    messages = [_LINE_BREAK.sub(" ", message) for _sequence, message in _messages(records)]
    about_cards = [(_address(found), found.string) for found in map(_AT_PROBE.match, messages) if found]
    return DriverRefusals(
        frozenset(address for address, message in about_cards if "fallen off the bus" in message),
        frozenset(address for address, message in about_cards if _UNSUPPORTED.search(message)),
        any(map(_LEGACY.match, messages)),
    )


def _messages(records: str) -> list[tuple[int, str]]:
    """Read text of /dev/kmsg, in which the kernel has escaped every line break within a record."""
    return [(int(found[1]), found[2]) for found in map(_RECORD.fullmatch, records.split("\n")) if found]


def _notice(sequence: int, message: str) -> Notice | None:
    if message.startswith("NVRM: loading NVIDIA"):
        return Notice(sequence, None, None)
    if lost := _LOST.match(message):
        return Notice(sequence, _address(lost), _FELL_OFF_THE_BUS)
    found = _XID.match(message)
    if not found or int(found[3]) not in MEANINGS:
        return None
    if int(found[3]) in _NVLINK_5 and (severity := _SEVERITY.match(found[4])) and severity[1] == "Nonfatal":
        return None
    is_over = int(found[3]) == _RECOVERY_ACTION and message.endswith("to 0x0 (None)")
    return Notice(sequence, _address(found), None if is_over else int(found[3]))


def _address(slot: re.Match[str]) -> str:
    return f"{int(slot[1], 16):04x}:{slot[2].lower()}.0"


class KernelLog:
    """Gives each record once, starting with the oldest that the kernel still has."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def new_records(self) -> str:
        if self._descriptor is None:
            if not self._path.exists():
                return ""
            self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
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
        return b"".join(records).decode(errors="replace")

    def __del__(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
