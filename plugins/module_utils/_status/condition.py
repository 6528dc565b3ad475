"""Each card's health now, and whether it takes new work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from .._cdi.cards import CardMap
from .._grants.outages import Outage, outage_of
from .._hardware.detect.gpu import LOST, OK, UNHEALTHY, WORKING
from .._hardware.health.fault import Fault
from .._hardware.health.tracking import LOST_FAULT, Health
from .._hardware.health.xids import XID_KIND
from .placement import Record, names_of


def with_condition(
    gpu: Record, is_fresh: bool, health: Health, outages: Sequence[Outage], card_map: CardMap | None
) -> Record:
    """Add `faults` and `outage`. The warden's word is newer than a recorded inventory, and only it knows of XIDs."""
    address, state, faults = _address(gpu), gpu["state"], _faults(gpu)
    if address in health:
        watched = health[address].faults(address)
        is_newer = not is_fresh and state in WORKING
        faults = watched if is_newer else [*(fault for fault in watched if fault.kind == XID_KIND), *faults]
    if state in WORKING:
        state = LOST if LOST_FAULT in faults else UNHEALTHY if any(fault.is_disabling for fault in faults) else OK
    outage = outage_of(outages, "", names_of(gpu, card_map))
    return {
        **gpu,
        "state": state,
        "faults": list(map(asdict, faults)),
        "outage": outage and {"state": outage.state, "reason": outage.reason},
    }


def fault_problems(gpus: Sequence[Record]) -> Iterator[str]:
    return (fault.describe(_address(gpu)) for gpu in gpus for fault in _faults(gpu))


def outage_problems(outages: Sequence[Outage]) -> Iterator[str]:
    """A drain that the inventory asks for is no problem, and a cordon's fault is named already."""
    return (outage.describe("Every card") for outage in outages if outage.is_problem)


def _address(gpu: Record) -> str:
    return str(gpu["pci_address"] or gpu["uuid"] or "")


def _faults(gpu: Record) -> list[Fault]:
    # An inventory that release 1.0 recorded has none.
    return [Fault(**fault) for fault in gpu.get("faults", ())]
