"""The ledger.

The file is written just before the grants, and holds the loans of both the old store and the new. The store's serial
number picks one of the two, so both files change in one step.

playbooks/grants.yml ships no programs, so the gate and the warden that read this file may be of release 1.0, which
closes every fence at a key or a state that it does not know. So the format never grows: new state gets a new file.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from .._base.codec import DamagedError, read_document
from .._base.files import locked, to_json, write_atomically
from . import audit
from .grants import Grant, less_what_is_lent, whole

LOANS_FILE = "loans.json"
_FORMAT = 1
_LOANS_CURE = (
    "Until it is mended no container starts on a GPU. Restore it, or move it aside and run playbooks/grants.yml."
)


def loans_path(grants_path: Path) -> Path:
    return grants_path.with_name(LOANS_FILE)


def read_loans(path: Path, serial: int) -> list[Grant]:
    document = read_document(path, _FORMAT, _LOANS_CURE)
    if document is None:
        return []
    try:
        return list(map(Grant.from_record, document["loans" if serial >= document["serial"] else "earlier"]))
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError(path, f"is unreadable ({type(error).__name__}: {error}). {_LOANS_CURE}") from error


def write_loans(path: Path, grants: Sequence[Grant], serial: int, earlier: Sequence[Grant]) -> None:
    new, old = ([grant.to_record() for grant in each if grant.lent_by] for each in (grants, earlier))
    if new or old or path.exists():
        write_atomically(path, to_json({"format": _FORMAT, "serial": serial, "loans": new, "earlier": old}))


STORE_FORMAT = 1
_CURE = "Until it is mended no repo has a GPU. Restore it, or move it aside and run playbooks/grants.yml."


@dataclass(frozen=True)
class Store:
    grants: tuple[Grant, ...] = ()
    # Kept here because a loan ends with Ansible offline.
    on_revoke: str = "report"
    grace_seconds: int = 30
    platform: str = "native"
    # The audit entries of the latest change, so that a writer killed before logging them loses none.
    last_entries: tuple[dict[str, Any], ...] = ()

    @property
    def serial(self) -> int:
        return max((int(entry["serial"]) for entry in self.last_entries), default=0)


def read_store(path: Path) -> Store:
    document = read_document(path, STORE_FORMAT, _CURE)
    if document is None:
        return Store()
    try:
        store = Store(
            grants=tuple(Grant.from_record(record) for record in document["grants"]),
            on_revoke=str(document["on_revoke"]),
            grace_seconds=int(document["grace_seconds"]),
            platform=str(document["platform"]),
            last_entries=tuple({**entry, "serial": int(entry["serial"])} for entry in document["last_entries"]),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError(path, f"is unreadable ({type(error).__name__}: {error}). {_CURE}") from error
    loans = read_loans(loans_path(path), store.serial)
    return replace(store, grants=less_what_is_lent([*store.grants, *loans])) if loans else store


def write_store(path: Path, store: Store, earlier: Store | None = None) -> None:
    """`earlier` is what it replaces."""
    document = {field.name: getattr(store, field.name) for field in fields(store)}
    records = [whole(grant).to_record() for grant in store.grants if not grant.lent_by]
    write_loans(loans_path(path), store.grants, store.serial, earlier.grants if earlier else ())
    write_atomically(path, to_json({**document, "format": STORE_FORMAT, "grants": records}))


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
