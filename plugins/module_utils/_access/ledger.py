"""The ledger: all that the inventory says about who may use which card, in one file that is replaced in one step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from .._base.codec import Codec
from .._base.files import locked
from .._base.paths import AUDIT_LOG
from .._cards.catalog import Cards
from .._declare.grants import Terms
from . import audit
from .grants import Grant

_CURE = (
    "Until it is mended no container starts on a GPU, and those that run keep their cards. "
    "Restore it, or move it aside and run playbooks/grants.yml."
)


@dataclass(frozen=True)
class Ledger:
    # Those of repos and of the pool. A loan is a grant with a lender.
    grants: tuple[Grant, ...] = ()
    pool: Terms = field(default_factory=Terms)
    # Each drained name has the cards that it has reached, so that their other names are drained too.
    drains: Mapping[str, Cards] = field(default_factory=dict)
    on_revoke: str = "report"
    grace_seconds: int = 30
    on_unhealthy: str = "cordon"
    platform: str = "native"
    # The audit entries of the latest change, so that a writer killed before logging them loses none.
    last_entries: tuple[dict[str, Any], ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        if not all(isinstance(entry.get("serial"), int) for entry in self.last_entries):
            raise ValueError("an entry for the audit log has no serial number")


_CODEC = Codec(Ledger, 2, _CURE)


def read_ledger(path: Path) -> Ledger:
    """A ledger that is not there grants nothing, and stops nothing."""
    return _CODEC.read(path) or Ledger()


def write_ledger(path: Path, ledger: Ledger) -> None:
    _CODEC.write(path, ledger)


@dataclass(frozen=True)
class LedgerFile:
    """The ledger and its audit log, which change together."""

    path: Path

    @property
    def log(self) -> Path:
        return self.path.with_name(AUDIT_LOG.name)

    def lock(self, timeout: float = 180) -> AbstractContextManager[None]:
        """It guards the claims and the fences too. Nobody asks an engine anything while they hold it."""
        return locked(self.path.with_name("grants.lock"), timeout)

    def read(self) -> Ledger:
        return read_ledger(self.path)

    def commit(self, new: Ledger, account: str, now: datetime) -> None:
        """The caller has held the lock since it read the ledger."""
        old = self.read()
        events = audit.events_between(old.grants, new.grants)
        self._write(old, new, [audit.entry(event, grant.to_record(), account, now) for event, grant in events])

    def add(self, entries: Sequence[dict[str, Any]]) -> None:
        """Log what changes no grant. The caller holds the lock."""
        ledger = self.read()
        self._write(ledger, ledger, entries)

    def _write(self, old: Ledger, new: Ledger, entries: Sequence[dict[str, Any]]) -> None:
        """The ledger carries the entries, so a crash loses none and the numbers go on in a log that was rotated."""
        audit.append_missing(self.log, old.last_entries)
        if new == old and not entries:
            return
        numbered = tuple({**entry, "serial": n} for n, entry in enumerate(entries, audit.last_serial(self.log) + 1))
        if new != old or self.path.exists():
            write_ledger(self.path, replace(new, last_entries=numbered or old.last_entries))
        audit.append_missing(self.log, numbered)
