"""The cards' health as the warden last saw it. Every account can read it, and the gate finds its cordons there."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..._common.documents import DamagedError, read_document
from ..._common.files import to_json
from ..._grants.outages import OUTAGES_FORMAT
from .fault import Fault
from .tracking import CardHealth, Health
from .xids import XID_KIND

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
        return to_json({"format": OUTAGES_FORMAT, "boot": self.boot, "sequence": self.sequence, "cards": cards})


def read_health(path: Path) -> HealthRecord:
    document = read_document(path, OUTAGES_FORMAT, _CURE)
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
