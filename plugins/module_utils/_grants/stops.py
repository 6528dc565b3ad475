"""The record of the containers that gpugate stops, written before the first signal.

It lives in /run, so a full disk neither puts a stop off nor loses it: the audit log gets each entry once it can. It
also tells one process of another's stop, since a second signal can kill a job that is saving its work.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from .._common.documents import read_document
from .._common.errors import GpugateError
from .._common.files import to_json, write_atomically
from .audit import stop_entry
from .holders import Holder
from .ledger import Ledger

_FORMAT = 1
# Far more than can be under way at once.
_LOGGED_TO_KEEP = 1000


@dataclass(frozen=True)
class Stop:
    holder: Holder
    reason: str
    grace_seconds: int
    # How long an earlier stop of the same container may still take.
    pending_seconds: float = 0


@dataclass(frozen=True)
class _Note:
    start: str
    # By the clock that counts from the boot.
    deadline: float
    # The entry for the audit log, until it is there.
    entry: Mapping[str, Any] | None


@dataclass(frozen=True)
class StopRecord:
    """Its caller holds the ledger's lock."""

    path: Path
    ledger: Ledger

    def note(self, stops: Sequence[Stop], account: str, now: datetime, uptime: float) -> list[Stop]:
        """Put the stops on record, each once, and return them with what remains of any earlier attempt."""
        notes = {note.start: note for note in self._read()}
        noted = []
        for stop in stops:
            start, deadline = f"{stop.holder.id}@{stop.holder.start}", uptime + stop.grace_seconds
            earlier = notes.get(start)
            pending = max(0.0, earlier.deadline - uptime) if earlier else 0.0
            if earlier is None:
                notes[start] = _Note(start, deadline, stop_entry(stop.holder.to_record(), stop.reason, account, now))
            elif not pending:
                notes[start] = replace(earlier, deadline=deadline)
            noted.append(replace(stop, pending_seconds=pending))
        self._write(list(notes.values()))
        return noted

    def log(self) -> None:
        """Give the audit log the entries that it lacks."""
        notes = self._read()
        if entries := [dict(note.entry) for note in notes if note.entry]:
            self.ledger.add(entries)
            self._write([replace(note, entry=None) for note in notes[-_LOGGED_TO_KEEP:]])

    def _read(self) -> list[_Note]:
        try:
            return [_Note(**note) for note in (read_document(self.path, _FORMAT, "") or {"stops": []})["stops"]]
        except (GpugateError, KeyError, TypeError):
            # Damage here must not put off every stop until the next boot.
            return []

    def _write(self, notes: Sequence[_Note]) -> None:
        write_atomically(self.path, to_json({"format": _FORMAT, "stops": list(map(asdict, notes))}), 0o600)
