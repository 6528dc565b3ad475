"""The grant store: one JSON file, replaced whole, and beside it any loans with `lent_by`.

playbooks/grants.yml ships no programs, so the gate and the warden that read this file may be of release 1.0, which
closes every fence at a key or a state that it does not know. So the format never grows: new state gets a new file.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from .._common.documents import DamagedError, read_document
from .._common.files import to_json, write_atomically
from .grant import Grant
from .lending import less_what_is_lent, whole
from .loans_file import loans_path, read_loans, write_loans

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
