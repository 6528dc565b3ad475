"""The record of an upgrade that is under way. While it exists, the host is drained."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field

from ..._common import paths
from ..._common.changes import Changes
from ..._common.documents import DamagedError, read_document
from ..._common.files import to_json
from ..._grants.outages import OUTAGES_FORMAT

_CURE = "Remove it, which lifts the drain, and run playbooks/driver.yml again."


@dataclass(frozen=True)
class Upgrade:
    # As things were before it began: the kinds of disabling fault of each working card, by its UUID.
    cards: dict[str, list[str]] = field(default_factory=dict)
    companions: list[str] = field(default_factory=list)
    had_fabric_manager: bool = False
    # The boot in which packages were last touched, and whether that was finished.
    install_boot: str = ""
    is_installing: bool = False
    # The repo and id of each container with a restart policy that was stopped, and is to be started again.
    services: list[list[str]] = field(default_factory=list)


def read_upgrade() -> Upgrade | None:
    document = read_document(paths.DRIVER_UPGRADE, OUTAGES_FORMAT, _CURE)
    try:
        return None if document is None else Upgrade(**{key: document[key] for key in asdict(Upgrade())})
    except KeyError as error:
        raise DamagedError(paths.DRIVER_UPGRADE, f"is unreadable (it lacks {error}). {_CURE}") from error


def write_upgrade(upgrade: Upgrade, changes: Changes) -> None:
    changes.write(paths.DRIVER_UPGRADE, to_json({"format": OUTAGES_FORMAT, **asdict(upgrade)}))
