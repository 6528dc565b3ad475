"""Reading a host's state and its problems. It takes no lock and writes nothing, so any member can do it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from .._access.access import Observed, access, observe_cards
from .._access.ledger import Ledger, read_ledger
from .._access.planning import shared_reservations
from .._access.pool.claims import claims_path, holding_claims
from .._base import paths
from .._base.errors import GpugateError
from .._base.times import format_time, utc_now
from .._cards.gpu import ABSENT
from .._cards.inventory import take_inventory
from .._cards.live import read_live_devices
from .._cards.machine import DRIVER_TIMEOUT, read_machine
from .._cards.record import age_seconds, read_record
from .._cards.sample import Sample, read_sample
from .._declare.stored import HostConfig, read_host_config
from .._gate.journal import COUNTERS, read_counters
from .._repos.damage import find_damage
from .._repos.storage.retired import list_retired
from .._system import systemd, unit_names
from .cards import (
    Conditions,
    Record,
    absent_cards,
    fault_problems,
    grant_record,
    holder_record,
    names_of,
    place,
)
from .holdings import read_holders
from .pool import read_pool
from .usage import Span, span_of, stray_use, use_in, with_load
from .wording import printable


def of_cards(cards: Sequence[Record]) -> Iterator[str]:
    for card in cards:
        if card["state"] == ABSENT:
            yield (
                f"The card {card['id']} ({card['name']}) is in the recorded inventory and not in the machine. "
                "Check its power and seating, or run site.yml if it was taken out on purpose."
            )


def of_holders(holders: Sequence[Record]) -> Iterator[str]:
    for holder in holders:
        if holder["granted"] is False:
            yield (
                f"Container {holder['container']} of repo {holder['repo']} holds {', '.join(holder['cards'])}, "
                "which the repo's grants no longer cover. Stop the container, or grant the card again."
            )


def of_units(repos: Collection[str], running: Collection[str]) -> Iterator[str]:
    if repos and unit_names.WARDEN not in running:
        yield (
            f"{unit_names.WARDEN} is not running, so the queue waits, and nothing acts on ended loans or changed "
            f"cards. See `journalctl -u {unit_names.WARDEN}`, then run site.yml."
        )
    for repo in sorted(repos):
        if stopped := [unit for unit in unit_names.sockets(repo) if unit not in running]:
            yield f"Repo {repo} cannot be reached, because {stopped[0]} is not listening. Run site.yml."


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


def take_status(
    inventory_path: Path | None = None, detect: bool = False, timeout: float = DRIVER_TIMEOUT, span: Span | None = None
) -> Status:
    reader = _Reader()
    config = reader.attempt(_read_config)
    layout = config or HostConfig()
    path = inventory_path or Path(layout.inventory_path)
    recorded = reader.attempt(read_record, path)
    detected = reader.attempt(_detect, timeout) if detect else None
    live = reader.attempt(read_live_devices)
    found = reader.attempt(read_holders, live, layout) if live else None
    # After the containers, so that one that starts on a brand-new grant is not judged by the old ledger.
    ledger = reader.attempt(read_ledger, paths.LEDGER)
    running = reader.attempt(systemd.running_units, "gpugate-*")
    retired = reader.attempt(list_retired, config) if config else None
    counts = {
        repo: reader.attempt(read_counters, paths.gate_counters(repo)) or dict.fromkeys(COUNTERS)
        for repo in layout.repos
    }

    now, hardware = utc_now(), detected or recorded or {}
    grants = [grant_record(grant, now) for grant in ledger.grants] if ledger else []
    claims = reader.attempt(holding_claims, claims_path(paths.LEDGER), live.card_map) if live else None
    watched = reader.attempt(observe_cards, paths.LEDGER.parent) or Observed()
    observed = replace(watched, claims=claims or (), holders=found or ())
    decided = access(ledger or Ledger(), observed, now)
    pool = reader.attempt(read_pool, decided) if ledger else None
    sample = reader.attempt(read_sample)
    accounts = _accounts(sample, pool)
    holders = [holder_record(h, stay if ledger else None, accounts.get(h.id)) for h, stay in decided.stays.items()]
    absent = absent_cards(recorded["gpus"], detected["gpus"]) if recorded and detected else []
    card_map, conditions = live.card_map if live else None, Conditions(decided)
    placed = place([*hardware.get("gpus", ()), *absent], grants, holders, card_map)
    cards = [conditions.added_to(card, names_of(card, card_map), is_fresh=detected is not None) for card in placed]
    outdated = set(fault_problems(placed))
    usage = reader.attempt(use_in, span or span_of(None, None, now), sample, now, reader.problems)
    findings = [
        *reader.problems,
        *(problem for problem in hardware.get("problems", ()) if problem not in outdated),
        *conditions.problems(cards),
        *of_cards(cards),
        *stray_use(sample),
        *decided.problems(),
        *(shared_reservations(ledger.grants, live.card_map, now) if ledger and live else ()),
        *of_holders(holders),
        *(() if running is None else of_units(layout.repos, running)),
        *(reader.attempt(find_damage, layout) or ()),
    ]
    sources = {"cards": hardware or None, "cdi_devices": live, "grants": ledger, "holders": found, "repos": config}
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


def _accounts(sample: Sample | None, pool: Record | None) -> dict[str, str]:
    """Return who started each container, by its ID. A claim is made before the sample has the container."""
    jobs = [(job.id, job.account) for card in (sample.cards if sample else ()) for job in card.jobs or ()]
    claims = [(claim["id"], claim["account"]) for claim in (pool["claims"] if pool else ())]
    return {container: account for container, account in (*claims, *jobs) if account}


def _read_config() -> HostConfig:
    if not paths.HOST_CONFIG.exists():
        raise GpugateError(f"This host has not been set up: it has no {paths.HOST_CONFIG}. Run site.yml.")
    return read_host_config(paths.HOST_CONFIG)


def _detect(timeout: float) -> dict[str, Any]:
    return take_inventory(read_machine(), timeout, check_mode=True)
