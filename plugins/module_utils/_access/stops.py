"""Stopping a container: on record first, then one signal, its grace period and SIGKILL, whatever its engine does."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from .._base.codec import Codec
from .._base.errors import GpugateError
from .audit import stop_entry
from .containers import Container
from .holders import Holder
from .ledger import LedgerFile

# What a killed container takes to go, freeing its card's memory included.
KILL_SECONDS = 12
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
    entry: dict[str, Any] | None


@dataclass(frozen=True)
class _Notes:
    stops: tuple[_Note, ...]


_NOTES = Codec(_Notes, 1, "", mode=0o600)


class StopRecord:
    """The stops that gpugate has begun. Its caller holds the ledger's lock.

    It lives in /run, so that a full disk loses no entry of the audit log, and in memory while /run is full. It also
    tells one process of another's stop, since a second signal can kill a job that is saving its work.
    """

    def __init__(self, path: Path, ledger: LedgerFile) -> None:
        self.path, self._ledger = path, ledger
        self._unsaved: dict[str, _Note] = {}

    def note(self, stops: Sequence[Stop], account: str, now: datetime, uptime: float) -> list[Stop]:
        """Put the stops on record, each once, and return them with what remains of any earlier attempt."""
        notes, noted = self._read(), []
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
        notes = list(self._read().values())
        if entries := [note.entry for note in notes if note.entry]:
            self._ledger.add(entries)
            self._write([replace(note, entry=None) for note in notes[-_LOGGED_TO_KEEP:]])

    def _read(self) -> dict[str, _Note]:
        saved = None
        # Damage here must not put off every stop until the next boot.
        with contextlib.suppress(GpugateError):
            saved = _NOTES.read(self.path)
        return {note.start: note for note in (saved.stops if saved else ())} | self._unsaved

    def _write(self, notes: Sequence[_Note]) -> None:
        self._unsaved = {note.start: note for note in notes}
        with contextlib.suppress(GpugateError):
            _NOTES.write(self.path, _Notes(tuple(notes)))
            self._unsaved = {}


def stop_container(container: Container, stop: Stop) -> bool:
    """Return whether it has ended."""
    if container.ends_within(stop.pending_seconds and stop.pending_seconds + KILL_SECONDS):
        return True
    # Through the engine where possible, so that no restart policy applies. A slow `docker cp` is enough to block it.
    if container.engine_answers():
        try:
            if container.ask_engine_to_stop(stop.grace_seconds, stop.grace_seconds + KILL_SECONDS):
                return container.ends_within(KILL_SECONDS) or _kill(container)
        except TimeoutError:
            return _kill(container)
    container.send_stop_signal()
    has_ended = container.ends_within(stop.grace_seconds) or _kill(container)
    container.cancel_restart()
    return has_ended


def _kill(container: Container) -> bool:
    container.kill()
    return container.ends_within(KILL_SECONDS)
