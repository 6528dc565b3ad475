"""What outlasts the days' files: Prometheus's counters, and since when a reservation has been idle."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..._common import paths
from ..._common.documents import DamagedError, read_document
from ..._common.files import to_json, write_atomically
from .shares import Use

_FORMAT = 1
_CURE = "Remove it, and the warden counts from zero."


class Idle(NamedTuple):
    # In seconds since 1970.
    since: int
    is_held: bool


@dataclass(frozen=True)
class Totals:
    # By card and repo.
    seconds: dict[tuple[str, str | None], Use] = field(default_factory=dict)
    # By repo and device.
    idle: dict[tuple[str, str], Idle] = field(default_factory=dict)


def totals_file() -> Path:
    return paths.usage_dir() / "totals.json"


def read_totals() -> Totals:
    document = read_document(totals_file(), _FORMAT, _CURE) or {"seconds": [], "idle": []}
    try:
        return Totals(
            {(card, repo): Use(*map(float, amounts)) for card, repo, *amounts in document["seconds"]},
            {(repo, device): Idle(int(since), bool(is_held)) for repo, device, since, is_held in document["idle"]},
        )
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError(totals_file(), f"is unreadable ({type(error).__name__}: {error}). {_CURE}") from error


def write_totals(totals: Totals) -> None:
    seconds = [[*key, *use] for key, use in totals.seconds.items()]
    idle = [[*key, *each] for key, each in totals.idle.items()]
    write_atomically(totals_file(), to_json({"format": _FORMAT, "seconds": seconds, "idle": idle}))
