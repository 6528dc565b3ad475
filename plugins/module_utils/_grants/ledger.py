"""The store and its audit log, changed together."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from .._common.files import locked
from . import audit
from .store import Store, read_store, write_store


@dataclass(frozen=True)
class Ledger:
    path: Path

    @property
    def log(self) -> Path:
        return self.path.with_name("audit.log")

    def lock(self, timeout: float = 180) -> AbstractContextManager[None]:
        return locked(self.path.with_suffix(".lock"), timeout)

    def read(self) -> Store:
        return read_store(self.path)

    def commit(self, old: Store, new: Store, account: str, now: datetime) -> None:
        """Replace `old`, which was read under the lock that the caller still holds."""
        events = audit.events_between(old.grants, new.grants)
        self._write(old, new, [audit.entry(event, grant.to_record(), account, now) for event, grant in events])

    def add(self, entries: Sequence[dict[str, Any]]) -> None:
        """Log what changes no grant. The caller holds the lock."""
        store = self.read()
        self._write(store, store, entries)

    def _write(self, old: Store, new: Store, entries: Sequence[dict[str, Any]]) -> None:
        """The store carries the entries, so a crash loses none and the numbers go on in a log that was rotated."""
        audit.append_missing(self.log, old.last_entries)
        if new == old and not entries:
            return
        numbered = tuple({**entry, "serial": n} for n, entry in enumerate(entries, audit.last_serial(self.log) + 1))
        write_store(self.path, replace(new, last_entries=numbered or old.last_entries), old)
        audit.append_missing(self.log, numbered)
