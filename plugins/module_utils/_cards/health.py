"""Each card's health over time: what makes it sick or well, the record of that, and the duty that keeps it."""

from __future__ import annotations

import contextlib
import logging
import queue
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._base import paths
from .._base.changes import Changes
from .._base.codec import Codec
from .._base.duty import Again, fingerprint
from .._base.errors import GpugateError
from .._base.files import read_text, write_atomically
from .._system.machine import boot_id
from .gpu import LOST, RESEAT, WORKING, Fault, Gpu
from .kernel_log import KERNEL_LOG, MEANINGS, XID_KIND, KernelLog, Notice, fault_of, read_notices
from .live import read_live_devices

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0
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


def after_notice(health: Health, notice: Notice, uptime: float) -> Health:
    if notice.address is None:
        return {address: replace(card, xids={}) for address, card in health.items()}
    card = health.get(notice.address) or CardHealth((f"pci-{notice.address}",))
    return {**health, notice.address: replace(card, xids={**card.xids, notice.xid: uptime} if notice.xid else {})}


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


@dataclass(frozen=True)
class _StoredCard:
    address: str
    known_as: tuple[str, ...]
    # Those of its XIDs too, in words, for whoever reads the file.
    faults: tuple[Fault, ...]
    xids: tuple[tuple[int, float], ...]

    def to_health(self) -> CardHealth:
        reported = tuple(fault for fault in self.faults if fault.kind != XID_KIND)
        return CardHealth(self.known_as, reported, {xid: seen for xid, seen in self.xids if xid in MEANINGS})


@dataclass(frozen=True)
class _StoredHealth:
    boot: str
    sequence: int
    cards: tuple[_StoredCard, ...]


_CODEC = Codec(_StoredHealth, 1, "The warden writes it anew within seconds.")


@dataclass(frozen=True)
class HealthRecord:
    boot: str = ""
    # Of the last record in the kernel's log that was acted on.
    sequence: int = -1
    cards: Health = field(default_factory=dict)

    def to_text(self) -> str:
        cards = (
            _StoredCard(address, card.known_as, tuple(card.faults(address)), tuple(card.xids.items()))
            for address, card in sorted(self.cards.items())
        )
        return _CODEC.text(_StoredHealth(self.boot, self.sequence, tuple(cards)))


def read_health(path: Path) -> HealthRecord:
    stored = _CODEC.read(path)
    if stored is None:
        return HealthRecord()
    return HealthRecord(stored.boot, stored.sequence, {card.address: card.to_health() for card in stored.cards})


class HealthKeeper:
    """The record's only writer. It is a duty of its own, since the worst faults hang the sampler's question."""

    def __init__(self, uptime: Callable[[], float] = time.monotonic) -> None:
        self._uptime, self._kernel_log = uptime, KernelLog(KERNEL_LOG)
        self._reports: queue.SimpleQueue[Sequence[Gpu]] = queue.SimpleQueue()
        self._record = HealthRecord(boot_id())
        # Until it has, the last boot's cordons stand.
        self._knows_this_boot = False
        with contextlib.suppress(GpugateError):
            if (stored := read_health(paths.HEALTH)).boot == self._record.boot:
                self._record, self._knows_this_boot = stored, True
        self._stored: object = None
        self._faults: list[str] = []

    def hear(self, gpus: Sequence[Gpu]) -> None:
        self._reports.put(gpus)

    def take_turn(self, changes: Changes) -> Again:
        while not self._reports.empty():
            cards = after_report(self._record.cards, self._reports.get(), self._uptime())
            self._record, self._knows_this_boot = replace(self._record, cards=cards), True
        with changes.warning_of("NVIDIA's XID errors go unnoticed, since the kernel's log cannot be read."):
            self._read_kernel_log()
        faults = {each.describe(at): each for at, card in self._record.cards.items() for each in card.faults(at)}
        if self._knows_this_boot and self._stored != (self._record, fingerprint([paths.HEALTH])):
            with changes.warning_of("The cards' health could not be saved."):
                self._store(is_well=not faults)
        for text in (text for text in faults if text not in self._faults):
            log.log(logging.ERROR if faults[text].is_disabling else logging.WARNING, "%s", text)
        changes.actions += [f"no longer so: {fault.rstrip('.')}" for fault in self._faults if fault not in faults]
        self._faults = list(faults)
        return Again(_LOOK_SECONDS)

    def _read_kernel_log(self) -> None:
        for notice in read_notices(self._kernel_log.new_records()):
            if notice.sequence > self._record.sequence:
                cards = _identified(after_notice(self._record.cards, notice, self._uptime()))
                self._record = replace(self._record, sequence=notice.sequence, cards=cards)
                self._knows_this_boot |= notice.address is not None

    def _store(self, is_well: bool) -> None:
        # Writing would make a folder that is missing, and `cp -a` would put the copy that is being restored inside it.
        if paths.STATE_DIR.exists():
            text, stored = self._record.to_text(), read_text(paths.HEALTH)
            # A host that has never had a fault has no record.
            if text != stored and not (is_well and stored is None):
                write_atomically(paths.HEALTH, text)
            self._stored = self._record, fingerprint([paths.HEALTH])


def _identified(health: Health) -> Health:
    """The kernel's log gives only the address of a card, and grants know it by its UUID."""
    with contextlib.suppress(GpugateError, OSError):
        if any(len(card.known_as) < 2 for card in health.values()):
            best_name = read_live_devices().card_map.best_name
            return {
                address: replace(card, known_as=tuple(sorted({*card.known_as, *map(best_name, card.known_as)})))
                for address, card in health.items()
            }
    return health
