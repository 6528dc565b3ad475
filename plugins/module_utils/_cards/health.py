"""Each card's health over time: the XIDs in the kernel's log, what makes a card sick or well, and the record.

A tenant chooses the names of its processes and files, and those appear in the log. So a record counts only if the
kernel wrote it, and only by its first and last words, which no name can be.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from .._base.codec import DamagedError, read_document
from .._base.files import to_json
from .gpu import LOST, RESEAT, RESET, RESET_OR_REPLACE, WORKING, Fault, Gpu

XID_KIND = "xid"
KERNEL_LOG = Path("/dev/kmsg")

_FELL_OFF_THE_BUS = 79
_RECOVERY_ACTION = 154
# Any other number is left alone: an application can cause it, as with 13, 31, 43 and 109, or it needs no action.
_MEANINGS = {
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


class Event(NamedTuple):
    sequence: int
    # None for every card.
    address: str | None
    # None where the driver says that all is well again.
    xid: int | None


def fault_of(xid: int, address: str) -> Fault:
    meaning, cure = _MEANINGS[xid]
    return Fault(XID_KIND, f"{meaning} (XID {xid})", cure.format(card=address))


def read_events(records: str) -> list[Event]:
    """Read text of /dev/kmsg, in which the kernel has escaped every line break within a record."""
    found = filter(None, map(_RECORD.fullmatch, records.split("\n")))
    return list(filter(None, (_event(int(record[1]), record[2]) for record in found)))


def _event(sequence: int, message: str) -> Event | None:
    if message.startswith("NVRM: loading NVIDIA"):
        return Event(sequence, None, None)
    if lost := _LOST.match(message):
        return Event(sequence, _address(lost), _FELL_OFF_THE_BUS)
    found = _XID.match(message)
    if not found or int(found[3]) not in _MEANINGS or _NOT_FATAL.match(found[4]):
        return None
    is_over = int(found[3]) == _RECOVERY_ACTION and message.endswith("to 0x0 (None)")
    return Event(sequence, _address(found), None if is_over else int(found[3]))


def _address(slot: re.Match[str]) -> str:
    return f"{int(slot[1], 16):04x}:{slot[2].lower()}.0"


class KernelLog:
    """Gives each record once, starting with the oldest that the kernel still has."""

    def __init__(self) -> None:
        self._descriptor: int | None = None

    def new_events(self) -> list[Event]:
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
        return read_events(b"".join(records).decode(errors="replace"))


# A reset leaves no line in the kernel's log. So an XID that the driver's report never bears out ends after this long.
QUIET_SECONDS = 900

LOST_FAULT = Fault("lost", "the driver cannot reach it", RESEAT)
# The report shows these until a reset, so their end is the evidence of one.
_UNTIL_RESET = ("reset", "ecc", LOST_FAULT.kind)


@dataclass(frozen=True)
class CardHealth:
    # Whatever a grant may call the card.
    known_as: tuple[str, ...]
    reported: tuple[Fault, ...] = ()
    # When each was last seen, in seconds since the boot.
    xids: Mapping[int, float] = field(default_factory=dict)

    def faults(self, address: str) -> list[Fault]:
        return [*(fault_of(xid, address) for xid in self.xids), *self.reported]

    @property
    def needs_reset(self) -> bool:
        return any(fault.kind in _UNTIL_RESET for fault in self.reported)


# By PCI address, or by UUID for a card on no bus.
Health = Mapping[str, CardHealth]


def after_event(health: Health, event: Event, uptime: float) -> Health:
    if event.address is None:
        return {address: replace(card, xids={}) for address, card in health.items()}
    card = health.get(event.address) or CardHealth((f"pci-{event.address}",))
    return {**health, event.address: replace(card, xids={**card.xids, event.xid: uptime} if event.xid else {})}


def after_report(health: Health, gpus: Sequence[Gpu], uptime: float) -> Health:
    """A driver that is slow or broken says nothing about a card. Load can slow it, so that must cordon none."""
    after = dict(health)
    for gpu in gpus:
        address = gpu.pci_address or gpu.uuid
        if gpu.vendor == "nvidia" and address and gpu.state in (*WORKING, LOST):
            after[address] = _reported(health.get(address) or CardHealth(()), gpu, uptime)
    return after


def _reported(before: CardHealth, gpu: Gpu, uptime: float) -> CardHealth:
    names = (gpu.uuid, gpu.pci_address and f"pci-{gpu.pci_address}", *gpu.device_nodes)
    if gpu.state == LOST:
        return CardHealth(tuple(sorted({*before.known_as, *filter(None, names)})), (LOST_FAULT,), before.xids)
    card = CardHealth(tuple(sorted(filter(None, names))), gpu.faults, before.xids)
    if card.needs_reset:
        return card
    recent = {xid: seen for xid, seen in before.xids.items() if uptime - seen < QUIET_SECONDS}
    return replace(card, xids={} if before.needs_reset else recent)


_CURE = "The warden writes it anew within seconds."


@dataclass(frozen=True)
class HealthRecord:
    boot: str = ""
    # Of the last record in the kernel's log that was acted on.
    sequence: int = -1
    cards: Health = field(default_factory=dict)

    def to_text(self) -> str:
        cards = [
            {
                "address": address,
                "known_as": card.known_as,
                "faults": list(map(asdict, card.faults(address))),
                "xids": list(card.xids.items()),
            }
            for address, card in sorted(self.cards.items())
        ]
        return to_json({"format": 1, "boot": self.boot, "sequence": self.sequence, "cards": cards})


def read_health(path: Path) -> HealthRecord:
    document = read_document(path, 1, _CURE)
    if document is None:
        return HealthRecord()
    try:
        cards = {
            card["address"]: CardHealth(
                tuple(card["known_as"]),
                tuple(Fault(**fault) for fault in card["faults"] if fault["kind"] != XID_KIND),
                {int(xid): float(seen) for xid, seen in card["xids"]},
            )
            for card in document["cards"]
        }
        record = HealthRecord(str(document["boot"]), int(document["sequence"]), cards)
        # It raises for what this release cannot put into words, such as another XID.
        record.to_text()
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError(path, f"is unreadable ({type(error).__name__}: {error}). {_CURE}") from error
    return record
