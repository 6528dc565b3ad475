"""The store and its audit log, changed together."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from .._common.files import locked
from .._common.times import format_time
from . import audit
from .store import Store, read_store, write_store


@dataclass(frozen=True)
class Ledger:
    path: Path

    @property
    def log(self) -> Path:
        return self.path.with_name("audit.log")

    def lock(self) -> AbstractContextManager[None]:
        return locked(self.path.with_suffix(".lock"))

    def read(self) -> Store:
        return read_store(self.path)

    def commit(self, old: Store, new: Store, account: str, now: datetime) -> None:
        """Replace `old`, which was read under the lock that the caller still holds."""
        audit.append_missing(self.log, old.last_entries)
        if new == old:
            return
        stamp = {"format": audit.AUDIT_FORMAT, "time": format_time(now), "account": account}
        entries = tuple(
            {**stamp, "serial": serial, "event": event, **grant.to_record()}
            for serial, (event, grant) in enumerate(
                audit.events_between(old.grants, new.grants), audit.last_serial(self.log) + 1
            )
        )
        write_store(self.path, replace(new, last_entries=entries or old.last_entries))
        audit.append_missing(self.log, entries)
