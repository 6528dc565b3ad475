"""Where loans with `lent_by` are stored. A program that does not know them leaves each card with its owner.

The file is written just before the grants, and holds the loans of both the old store and the new. The store's serial
number picks one of the two, so both files change in one step.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from .._common.documents import DamagedError, read_document
from .._common.files import to_json, write_atomically
from .grant import Grant

LOANS_FILE = "loans.json"
_FORMAT = 1
_CURE = "Until it is mended no container starts on a GPU. Restore it, or move it aside and run playbooks/grants.yml."


def loans_path(grants_path: Path) -> Path:
    return grants_path.with_name(LOANS_FILE)


def read_loans(path: Path, serial: int) -> list[Grant]:
    document = read_document(path, _FORMAT, _CURE)
    if document is None:
        return []
    try:
        return list(map(Grant.from_record, document["loans" if serial >= document["serial"] else "earlier"]))
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError(path, f"is unreadable ({type(error).__name__}: {error}). {_CURE}") from error


def write_loans(path: Path, grants: Sequence[Grant], serial: int, earlier: Sequence[Grant]) -> None:
    new, old = ([grant.to_record() for grant in each if grant.lent_by] for each in (grants, earlier))
    if new or old or path.exists():
        write_atomically(path, to_json({"format": _FORMAT, "serial": serial, "loans": new, "earlier": old}))
