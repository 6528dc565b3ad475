"""What a gate has counted since the boot. The file is the only state, so counts carry across restarts and reloads."""

from __future__ import annotations

from pathlib import Path

from .._common.documents import read_document
from .._common.errors import GpugateError
from .._common.files import locked, to_json, write_atomically

COUNTERS = ("refusals", "admitted_devices")
_FORMAT = 1
_CURE = "Remove it, and the gate counts from zero."


def read_counters(path: Path) -> dict[str, int]:
    # A gate that has counted nothing has no file.
    document = read_document(path, _FORMAT, _CURE) or dict.fromkeys(COUNTERS, 0)
    if not all(isinstance(document.get(name), int) for name in COUNTERS):
        raise GpugateError(f"{path} is unreadable (a count is missing). {_CURE}")
    return {name: document[name] for name in COUNTERS}


def count_one(counter: str, path: Path) -> None:
    with locked(path.with_suffix(".lock"), timeout=1):
        try:
            counts = read_counters(path)
        except GpugateError:
            counts = dict.fromkeys(COUNTERS, 0)
        write_atomically(path, to_json({"format": _FORMAT, **counts, counter: counts[counter] + 1}))
