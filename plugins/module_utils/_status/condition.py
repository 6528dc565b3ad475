"""Each card's health now, and whether it takes new work."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass

from .._common import paths
from .._common.errors import GpugateError
from .._grants.outages import Outage, outage_of, read_outages
from .._hardware.detect.gpu import LOST, OK, UNHEALTHY, WORKING
from .._hardware.health.fault import Fault
from .._hardware.health.record import read_health
from .._hardware.health.tracking import LOST_FAULT, Health
from .._hardware.health.xids import XID_KIND
from .placement import Record


@dataclass(frozen=True)
class Conditions:
    health: Health
    outages: Sequence[Outage]

    def added_to(self, card: Record, known_as: Collection[str], is_fresh: bool) -> Record:
        """Add `faults` and `outage`. The warden knows more than a recorded inventory, and it alone knows of XIDs."""
        state, faults = card["state"], _faults(card)
        if card["id"] in self.health:
            watched = self.health[card["id"]].faults(card["id"])
            is_newer = not is_fresh and state in WORKING
            faults = watched if is_newer else [*(fault for fault in watched if fault.kind == XID_KIND), *faults]
        if state in WORKING:
            state = LOST if LOST_FAULT in faults else UNHEALTHY if any(fault.is_disabling for fault in faults) else OK
        outage = outage_of(self.outages, "", known_as)
        return {
            **card,
            "state": state,
            "faults": list(map(asdict, faults)),
            "outage": outage and {"state": outage.state, "reason": outage.reason},
        }

    def problems(self, cards: Sequence[Record]) -> list[str]:
        """A drain that the inventory asks for is no problem, and a cordon goes by its fault."""
        unasked = (outage.describe("Every card") for outage in self.outages if outage.is_problem)
        return [*fault_problems(cards), *unasked]


def read_conditions(problems: list[str]) -> Conditions:
    outages = read_outages(paths.GRANTS.parent)
    try:
        return Conditions(read_health(paths.HEALTH).cards, outages)
    except GpugateError as error:
        problems.append(str(error))
        return Conditions({}, outages)


def fault_problems(cards: Sequence[Record]) -> Iterator[str]:
    return (fault.describe(card["id"]) for card in cards for fault in _faults(card))


def _faults(card: Record) -> list[Fault]:
    # An inventory that release 1.0 recorded has none.
    return [Fault(**fault) for fault in card.get("faults", ())]
