"""The duty that puts each card's faults, and their ends, into the audit log."""

from __future__ import annotations

import contextlib
import json

from .._access.audit import FAULT, RECOVER, card_entry
from .._access.host import WARDEN_ACCOUNT
from .._access.ledger import LedgerFile
from .._base import paths
from .._base.changes import Changes
from .._base.duty import Again
from .._base.times import utc_now
from .._cards.health import read_health

_QUIET_SECONDS = 3600.0

# A card's address, and a fault's kind and cause.
_Key = tuple[str, str, str]


class FaultLog:
    """The log is its only memory, so no crash or boot can part a line from the knowledge that it was written."""

    def __init__(self) -> None:
        self._standing: set[_Key] | None = None

    def take_turn(self, _changes: Changes) -> Again:
        # A host that has never had a fault has no record, and its log is not read.
        if cards := read_health(paths.HEALTH).cards:
            ledger = LedgerFile(paths.LEDGER)
            faults = {(at, fault.kind, fault.cause) for at, card in cards.items() for fault in card.faults(at)}
            if self._standing is None:
                with ledger.lock():
                    # The ledger may carry lines that the log has yet to get.
                    ledger.add([])
                self._standing = _standing_faults(ledger)
            # A card of which the driver has said nothing since the boot has not recovered.
            begun, ended = faults - self._standing, {key for key in self._standing - faults if key[0] in cards}
            entries = [
                card_entry(event, address, cards[address].known_as, kind, cause, WARDEN_ACCOUNT, utc_now())
                for event, keys in ((FAULT, begun), (RECOVER, ended))
                for address, kind, cause in sorted(keys)
            ]
            if entries:
                standing, self._standing = (self._standing | begun) - ended, None
                with ledger.lock():
                    ledger.add(entries)
                self._standing = standing
        return Again(_QUIET_SECONDS, files=[paths.HEALTH])


def _standing_faults(ledger: LedgerFile) -> set[_Key]:
    latest = {}
    # The first is where logrotate puts it.
    for file in (ledger.log.with_name(f"{ledger.log.name}.1"), ledger.log):
        with contextlib.suppress(FileNotFoundError), open(file, "rb") as stream:
            for line in (line for line in stream if b'"card": ' in line):
                with contextlib.suppress(KeyError, TypeError, ValueError):
                    entry = json.loads(line)
                    latest[entry["card"], entry["kind"], entry["reason"]] = entry["event"]
    return {key for key, event in latest.items() if event == FAULT}
