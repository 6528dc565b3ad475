"""Reading a host's state. It takes no lock and writes nothing, so any account can do it at any time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from ..._cdi.store import read_store
from ..._common import paths
from ..._common.documents import read_document
from ..._common.errors import GpugateError
from ..._common.times import format_time, utc_now
from .. import systemd
from ..grants.holders import find_holders
from ..grants.survey import take_survey
from ..hardware.inventory import record_inventory
from ..hardware.machine import DRIVER_TIMEOUT, look_at
from ..host_config import HostConfig, read_host_config
from . import problems
from .placement import Record, absent_cards, grant_record, holder_record, place
from .record import age_seconds, read_record
from .wording import printable

T = TypeVar("T")

PARTS = ("cards", "cdi_devices", "grants", "holders", "repos")
COUNTERS = ("refusals", "admitted_devices")
_COUNTERS_FORMAT = 1


@dataclass(frozen=True)
class Status:
    """The module gpu_info documents the fields. An empty one that is named in `unknown` could not be read."""

    checked_at: str
    inventory: Record | None = None
    inventory_age_seconds: int | None = None
    detected: bool = False
    platform: str | None = None
    cards: list[Record] = field(default_factory=list)
    cdi_devices: list[str] = field(default_factory=list)
    grants: list[Record] = field(default_factory=list)
    holders: list[Record] = field(default_factory=list)
    repos: list[Record] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)


class _Reader:
    """Turns each part's failure into a problem, so that it hides no other part."""

    def __init__(self) -> None:
        self.problems: list[str] = []

    def attempt(self, read: Callable[..., T], *arguments: object) -> T | None:
        try:
            return read(*arguments)
        except GpugateError as error:
            self.problems.append(str(error))
        except PermissionError as error:
            self.problems.append(f"{error}. Ask again as root.")
        except OSError as error:
            self.problems.append(f"{error}. Repair that on the host.")
        return None


def take_status(inventory_path: Path | None = None, detect: bool = False, timeout: float = DRIVER_TIMEOUT) -> Status:
    reader = _Reader()
    config = reader.attempt(_read_config)
    layout = config or HostConfig()
    path = inventory_path or Path(layout.inventory_path)
    recorded = reader.attempt(read_record, path)
    detected = reader.attempt(_detect, path, timeout) if detect else None
    survey = reader.attempt(take_survey)
    found = reader.attempt(find_holders, survey, layout) if survey else None
    # After the containers, so that one that starts on a brand-new grant is not judged by the old store.
    store = reader.attempt(read_store, paths.GRANTS)
    running = reader.attempt(systemd.running_units, "gpugate-*")
    counts = {repo: reader.attempt(_read_counters, repo) or dict.fromkeys(COUNTERS) for repo in layout.repos}

    now, hardware = utc_now(), detected or recorded or {}
    grants = [grant_record(grant, now) for grant in store.grants] if store else []
    holders = [holder_record(holder, store.grants if store else None, now) for holder in found or ()]
    absent = absent_cards(recorded["gpus"], detected["gpus"]) if recorded and detected else []
    cards = place([*hardware.get("gpus", ()), *absent], grants, holders, survey.card_map if survey else None)
    findings = [
        *reader.problems,
        *hardware.get("problems", ()),
        *problems.of_cards(cards),
        *problems.of_grants(grants),
        *problems.of_holders(holders),
        *(() if running is None else problems.of_units(layout.repos, running)),
    ]
    sources = {"cards": hardware or None, "cdi_devices": survey, "grants": store, "holders": found, "repos": config}
    return Status(
        checked_at=format_time(now),
        inventory=recorded,
        inventory_age_seconds=age_seconds(recorded, now) if recorded else None,
        detected=detected is not None,
        platform=hardware.get("platform"),
        cards=cards,
        cdi_devices=list(survey.catalog.devices) if survey else [],
        grants=grants,
        holders=holders,
        repos=[{"name": repo, **counts[repo]} for repo in layout.repos],
        problems=list(dict.fromkeys(map(printable, findings))),
        unknown=[part for part in PARTS if sources[part] is None],
    )


def _read_config() -> HostConfig:
    if not paths.HOST_CONFIG.exists():
        raise GpugateError(f"This host has not been set up: it has no {paths.HOST_CONFIG}. Run site.yml.")
    return read_host_config(paths.HOST_CONFIG)


def _detect(path: Path, timeout: float) -> dict[str, Any]:
    return record_inventory(look_at(), path, timeout, check_mode=True).inventory


def _read_counters(repo: str) -> dict[str, int]:
    path, cure = paths.gate_counters(repo), "Remove it, and the gate counts from zero."
    # A gate that has counted nothing since the boot has no file.
    document = read_document(path, _COUNTERS_FORMAT, cure) or dict.fromkeys(COUNTERS, 0)
    if not all(isinstance(document.get(name), int) for name in COUNTERS):
        raise GpugateError(f"{path} is unreadable (a count is missing). {cure}")
    return {name: document[name] for name in COUNTERS}
