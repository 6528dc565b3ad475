"""Reading a host's state. It takes no lock and writes nothing, so any account can do it at any time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from .._common import paths
from .._common.errors import GpugateError
from .._common.times import format_time, utc_now
from .._enforcement.containers import find_holders
from .._enforcement.live_devices import read_live_devices
from .._gate.counters import COUNTERS, read_counters
from .._grants.planning import shared_reservations
from .._grants.pool.standing import read_claims, with_claims
from .._grants.states import troubles
from .._grants.store import read_store
from .._hardware.detect.machine import DRIVER_TIMEOUT, read_machine
from .._hardware.inventory import take_inventory
from .._hardware.load.sample import read_sample
from .._repos.health import find_damage
from .._repos.storage.retired import list_retired
from .._system import systemd
from .._system.host_config import HostConfig, read_host_config
from . import problems
from .condition import fault_problems, read_conditions
from .placement import Record, absent_cards, grant_record, holder_record, names_of, place
from .pool import read_pool
from .record import age_seconds, read_record
from .usage.summary import recent_use, with_load
from .wording import printable

T = TypeVar("T")

PARTS = ("cards", "cdi_devices", "grants", "holders", "repos")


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
    retired: list[Record] = field(default_factory=list)
    usage: Record | None = None
    pool: Record | None = None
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
    detected = reader.attempt(_detect, timeout) if detect else None
    live = reader.attempt(read_live_devices)
    found = reader.attempt(find_holders, live, layout) if live else None
    # After the containers, so that one that starts on a brand-new grant is not judged by the old store.
    store = reader.attempt(read_store, paths.GRANTS)
    running = reader.attempt(systemd.running_units, "gpugate-*")
    retired = reader.attempt(list_retired, config) if config else None
    counts = {
        repo: reader.attempt(read_counters, paths.gate_counters(repo)) or dict.fromkeys(COUNTERS)
        for repo in layout.repos
    }

    now, hardware = utc_now(), detected or recorded or {}
    grants = [grant_record(grant, now) for grant in store.grants] if store else []
    pool = reader.attempt(read_pool, store.grants, now) if store else None
    if found and store and live and (claims := reader.attempt(read_claims, paths.GRANTS, live.card_map)):
        found = with_claims(found, *claims, store.grants, now)
    holders = [holder_record(holder, store.grants if store else None, now) for holder in found or ()]
    absent = absent_cards(recorded["gpus"], detected["gpus"]) if recorded and detected else []
    card_map, conditions = live.card_map if live else None, read_conditions(reader.problems)
    placed = place([*hardware.get("gpus", ()), *absent], grants, holders, card_map)
    cards = [conditions.added_to(card, names_of(card, card_map), is_fresh=detected is not None) for card in placed]
    outdated = set(fault_problems(placed))
    sample = reader.attempt(read_sample)
    usage = reader.attempt(recent_use, sample, now, reader.problems)
    findings = [
        *reader.problems,
        *(problem for problem in hardware.get("problems", ()) if problem not in outdated),
        *conditions.problems(cards),
        *problems.of_cards(cards),
        *troubles(store.grants if store else (), now),
        *(shared_reservations(store.grants, live.card_map, now) if store and live else ()),
        *problems.of_holders(holders),
        *(() if running is None else problems.of_units(layout.repos, running)),
        *(reader.attempt(find_damage, layout) or ()),
    ]
    sources = {"cards": hardware or None, "cdi_devices": live, "grants": store, "holders": found, "repos": config}
    return Status(
        checked_at=format_time(now),
        inventory=recorded,
        inventory_age_seconds=age_seconds(recorded, now) if recorded else None,
        detected=detected is not None,
        platform=hardware.get("platform"),
        cards=with_load(cards, sample),
        cdi_devices=list(live.catalog.devices) if live else [],
        grants=grants,
        holders=holders,
        repos=[{"name": repo, **counts[repo]} for repo in layout.repos],
        retired=retired or [],
        usage=usage,
        pool=pool,
        problems=list(dict.fromkeys(map(printable, findings))),
        unknown=[part for part in PARTS if sources[part] is None],
    )


def _read_config() -> HostConfig:
    if not paths.HOST_CONFIG.exists():
        raise GpugateError(f"This host has not been set up: it has no {paths.HOST_CONFIG}. Run site.yml.")
    return read_host_config(paths.HOST_CONFIG)


def _detect(timeout: float) -> dict[str, Any]:
    return take_inventory(read_machine(), timeout, check_mode=True)
