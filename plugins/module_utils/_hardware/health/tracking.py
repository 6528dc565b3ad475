"""Each card's health over time: what makes it sick, and what shows that it has recovered. Nothing here does I/O."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..detect.gpu import LOST, WORKING, Gpu
from .fault import RESEAT, Fault
from .xids import Event, fault_of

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
