"""Each card as it is reported: the grants and containers on it, its health, and whether it takes new work."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any

from .._access.access import Access
from .._access.grants import Grant
from .._access.holders import Holder, Standing, Stay
from .._cards.catalog import CardMap, overlap
from .._cards.gpu import ABSENT, LOST, OK, UNHEALTHY, WORKING, Fault
from .._cards.health import LOST_FAULT
from .._cards.kernel_log import XID_KIND

Record = dict[str, Any]


def grant_record(grant: Grant, now: datetime) -> Record:
    """Give the state that the gate acts on, in which a loan ends by the clock."""
    return replace(grant, state=grant.state_at(now), reason="" if grant.has_ended(now) else grant.reason).to_record()


def holder_record(holder: Holder, stay: Stay | None, account: str | None) -> Record:
    return {**holder.to_record(), "account": account, "granted": stay and stay.standing is Standing.GRANTED}


def absent_cards(recorded: Sequence[Record], detected: Sequence[Record]) -> list[Record]:
    addresses = {gpu["pci_address"] for gpu in detected}
    # On WSL, a broken driver cannot tell which cards there are.
    if None in addresses:
        return []
    return [{**gpu, "state": ABSENT, "device_nodes": []} for gpu in recorded if gpu["pci_address"] not in addresses]


def place(
    gpus: Sequence[Record], grants: Sequence[Record], holders: Sequence[Record], card_map: CardMap | None
) -> list[Record]:
    """Return each card with an id, and with the names, the grants and the containers that reach it now."""
    reach = {name: card_map.of_name(name) for name in card_map.names} if card_map else {}
    cards = []
    for position, gpu in enumerate(gpus):
        names = names_of(gpu, card_map)
        cards.append(
            {
                **gpu,
                # The address comes first because it outlives a broken driver, and the UUID does not.
                "id": gpu["pci_address"] or gpu["uuid"] or f"gpu{position}",
                "cdi_names": [name for name, reached in reach.items() if overlap(reached, names)],
                "grants": [grant for grant in grants if overlap(grant["cards"], names)],
                "holders": [holder for holder in holders if overlap(holder["cards"], names)],
            }
        )
    return cards


def on_no_card(host: Mapping[str, Any], key: str) -> list[Record]:
    """Return the `grants` or `holders` of devices that have gone, or that are not GPUs."""
    return [record for record in host[key] if not any(record in card[key] for card in host["cards"])]


def outsiders(card: Record) -> list[Record]:
    """Return the processes that compute on a card of the status from outside the gate."""
    return [each for each in card["load"]["processes"] or () if each["repo"] is None and not each["is_graphics"]]


def names_of(gpu: Record, card_map: CardMap | None) -> set[str]:
    names = set(gpu["device_nodes"])
    if gpu["pci_address"]:
        names.add(f"pci-{gpu['pci_address']}")
    if gpu["uuid"]:
        return names | {gpu["uuid"]}
    # Only a card with no UUID is looked up by its place, which another card may have taken since the record.
    return names | set(map(card_map.best_name, names)) if card_map else names


@dataclass(frozen=True)
class Conditions:
    access: Access

    def added_to(self, card: Record, known_as: Collection[str], is_fresh: bool) -> Record:
        """Add `faults` and `outage`. The warden knows more than a recorded inventory, and it alone knows of XIDs."""
        state, faults = card["state"], _faults(card)
        if card["id"] in (health := self.access.observed.health):
            watched = health[card["id"]].faults(card["id"])
            is_newer = not is_fresh and state in WORKING
            faults = watched if is_newer else [*(fault for fault in watched if fault.kind == XID_KIND), *faults]
        if state in WORKING:
            state = LOST if LOST_FAULT in faults else UNHEALTHY if any(fault.is_disabling for fault in faults) else OK
        outage = self.access.outage_of(known_as)
        return {
            **card,
            "state": state,
            "faults": list(map(asdict, faults)),
            "outage": outage and {"state": outage.state, "reason": outage.reason},
        }

    def problems(self, cards: Sequence[Record]) -> list[str]:
        """A drain that the inventory asks for is no problem, and a cordon goes by its fault."""
        unasked = (outage.describe("Every card") for outage in self.access.outages if outage.is_problem)
        return [*filter(None, [self.access.observed.health_error]), *fault_problems(cards), *unasked]


def fault_problems(cards: Sequence[Record]) -> Iterator[str]:
    return (fault.describe(card["id"]) for card in cards for fault in _faults(card))


def _faults(card: Record) -> list[Fault]:
    return [Fault(**fault) for fault in card["faults"]]
