"""Which cards take no new work, and why: a drain, a driver upgrade or a cordon. None of them touches a grant."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._base import paths
from .._base.codec import DamagedError, read_document
from .._base.errors import GpugateError
from .._base.files import to_json
from .._cards.catalog import overlap

OUTAGES_FORMAT = 1
EVERY_CARD = "all"
DRAINED = "drained"
CORDONED = "cordoned"

_CURE = "Remove the file and run playbooks/grants.yml."


@dataclass(frozen=True)
class Outage:
    state: str
    # Completes "the card is drained: ..." and says what ends it.
    reason: str
    name: str = ""
    cards: frozenset[str] = frozenset()
    # Whether it lasts until somebody acts, although the inventory does not ask for it.
    is_problem: bool = False

    def covers(self, name: str, cards: Collection[str]) -> bool:
        return self.name == EVERY_CARD or (bool(name) and self.name == name) or bool(overlap(self.cards, cards))

    def describe(self, subject: str) -> str:
        return f"{subject} is {self.state}, so no new container starts on it: {self.reason}"


@dataclass(frozen=True)
class Maintenance:
    """What the inventory asks for. Each drained name has the cards that it reached, so their other names are too."""

    drain: Mapping[str, Sequence[str]] = field(default_factory=dict)
    on_unhealthy: str = "report"

    def to_text(self) -> str:
        return to_json({"format": OUTAGES_FORMAT, "drain": self.drain, "on_unhealthy": self.on_unhealthy})


def outage_of(outages: Sequence[Outage], name: str, cards: Collection[str]) -> Outage | None:
    """Return why no container may start on a name that reaches `cards`. For cards alone, leave the name empty."""
    return next((outage for outage in outages if outage.covers(name, cards)), None)


def read_outages(state_dir: Path, always_cordon: bool = False) -> list[Outage]:
    """It never raises: while a record cannot be read, every card is out."""
    try:
        return list(_outages(state_dir, always_cordon))
    except GpugateError as error:
        return [Outage(DRAINED, str(error), EVERY_CARD, is_problem=True)]


def outage_files(state_dir: Path) -> list[Path]:
    return [state_dir / file.name for file in (paths.MAINTENANCE, paths.DRIVER_UPGRADE, paths.HEALTH)]


def read_maintenance(path: Path) -> Maintenance:
    document = read_document(path, OUTAGES_FORMAT, _CURE)
    if document is None:
        return Maintenance()
    try:
        drain = {name: list(map(str, cards)) for name, cards in document["drain"].items()}
        return Maintenance(drain, str(document["on_unhealthy"]))
    except (AttributeError, KeyError, TypeError) as error:
        raise DamagedError(path, f"is unreadable ({type(error).__name__}: {error}). {_CURE}") from error


def _outages(state_dir: Path, always_cordon: bool) -> Iterator[Outage]:
    maintenance_file, upgrade_file, health_file = outage_files(state_dir)
    maintenance = read_maintenance(maintenance_file)
    if upgrade_file.exists():
        reason = "playbooks/driver.yml is upgrading this host's driver, and lifts the drain once that has succeeded."
        yield Outage(DRAINED, reason, EVERY_CARD, is_problem=True)
    for name, cards in maintenance.drain.items():
        yield Outage(DRAINED, f"the operator has set gpugate_drain to {name}.", name, frozenset(cards))
    if always_cordon or maintenance.on_unhealthy == "cordon":
        yield from _cordons(health_file)


def _cordons(path: Path) -> list[Outage]:
    cure = "The warden writes it anew within seconds."
    document: dict[str, Any] = read_document(path, OUTAGES_FORMAT, cure) or {"cards": []}
    try:
        return [
            Outage(
                CORDONED,
                f"{fault['cause']}. It returns by itself once it has recovered. For the operator: {fault['cure']}",
                cards=frozenset(map(str, card["known_as"])),
            )
            for card in document["cards"]
            for fault in card["faults"]
            if fault["is_disabling"]
        ]
    except (KeyError, TypeError) as error:
        raise DamagedError(path, f"is unreadable ({type(error).__name__}: {error}). {cure}") from error
