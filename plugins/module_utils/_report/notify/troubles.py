"""What lasts for a while and is told when it begins and when it ends. Each event has one function that looks for it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from ..._access.access import describe_wait
from ..._access.host import WARDEN_ACCOUNT, Host
from ..._access.ledger import read_ledger
from ..._access.pool.claims import RUNNING, Claim, claims_path, read_book
from ..._access.pool.limits import allowed_seconds, deadline
from ..._base import paths
from ..._base.codec import DamagedError
from ..._base.text import counted, size_text
from ..._base.times import format_time
from ..._cards.gpu import NO_DRIVER, WORKING
from ..._cards.health import read_health
from ..._cards.load import card_id
from ..._cards.record import INVENTORY_CODEC
from ..._cards.sample import Sample
from ..._declare import receivers
from ..._declare.stored import HostConfig
from ..._declare.variables import NotifySettings
from ..._repos.damage import describe_failing
from ..._system import systemd
from ..meter import read_totals
from ..wording import idleness, span
from .jobs import job_title

# A driver can be late at boot, and a card that changes hands waits for its jobs' grace.
DRIVER_SECONDS, HANDOVER_SECONDS = 300, 600
# A unit that fails again and again is up now and then.
UNIT_SECONDS, UNIT_CALM_SECONDS = 60, 120
# The gap keeps a disk that hovers at the mark from being told again and again.
FULL_PERCENT, ROOMY_PERCENT = 90, 85
# A job hears of its limit when a quarter of its time is left, or this much if that is less.
NOTICE_SECONDS = 3600


class Trouble(NamedTuple):
    text: str
    # What to say once it is over, if anything.
    ending: str
    # How long it must last before it is told, and how long it must be gone before its end is.
    after_seconds: float = 0
    calm_seconds: float = 0
    repo: str = ""
    container: str = ""
    account: str = ""


@dataclass(frozen=True)
class Seen:
    # By subject.
    troubles: Mapping[str, Trouble] = field(default_factory=dict)
    # Nothing can be said of these subjects now, so what was told of them stands.
    unknown: Collection[str] = ()
    # For a subject whose trouble has ended in another way than was foreseen.
    endings: Mapping[str, str] = field(default_factory=dict)


class Scene(NamedTuple):
    config: HostConfig
    settings: NotifySettings
    # None unless it is fresh.
    sample: Sample | None
    now: datetime


def sick_cards(scene: Scene, told: Collection[str]) -> Seen:
    """Only the driver's word ends a card's trouble: after a boot, a card that is gone has no fault on record."""
    health, troubles = read_health(paths.HEALTH).cards, {}
    states = {card.id: card.state for card in scene.sample.cards} if scene.sample else {}

    def note(card: str, text: str, after_seconds: float = 0) -> None:
        troubles[card] = Trouble(text, f"The card {card} works again.", after_seconds)

    recorded = None
    with contextlib.suppress(DamagedError):
        recorded = INVENTORY_CODEC.read(Path(scene.config.inventory_path))
    expected = {*states, *map(card_id, recorded.gpus if recorded else ())}
    # A card that was given no driver on purpose, as for a virtual machine, is on record as such.
    unused = {card_id(gpu) for gpu in recorded.gpus if gpu.state == NO_DRIVER} if recorded else set()
    for card in expected if scene.sample and not paths.DRIVER_UPGRADE.exists() else ():
        if card not in states:
            note(card, f"The card {card} is no longer in the machine. Check its power and seating.", DRIVER_SECONDS)
        elif states[card] not in WORKING and not (states[card] == NO_DRIVER and card in unused):
            state = states[card].replace("_", " ")
            note(card, f"The card {card} does not work ({state}). `gpugate list --detect` says more.", DRIVER_SECONDS)
    for card, record in health.items():
        if fault := next((fault for fault in record.faults(card) if fault.is_disabling), None):
            note(card, fault.describe(card))
    gone = {card for card in told if scene.sample and recorded and card not in expected}
    unknown = [card for card in told if card not in gone and states.get(card) not in WORKING]
    return Seen(troubles, unknown, {card: f"The card {card} is gone, and no longer on record." for card in gone})


def waiting_handovers(_scene: Scene, _told: Collection[str]) -> Seen:
    # A whole look asks systemd, so it is taken only while a card is on its way.
    if not any(grant.on_its_way for grant in read_ledger(paths.LEDGER).grants):
        return Seen()
    decided, troubles = Host(WARDEN_ACCOUNT).look().access, {}
    for grant, holders in decided.waits():
        ending = f"The handover of {grant.device} no longer waits."
        text = describe_wait(grant, holders, decided.ledger)
        troubles[f"{grant.heir} {grant.device}"] = Trouble(text, ending, HANDOVER_SECONDS)
    return Seen(troubles)


def long_waits(scene: Scene, _told: Collection[str]) -> Seen:
    """One for each repo, since a sweep may queue a thousand jobs."""
    waiting, limit = read_book(claims_path(paths.LEDGER)).waiting, scene.settings.long_wait_seconds
    waits = [(int((scene.now - each.asked_at).total_seconds()), each) for each in waiting if each.asked_at]
    troubles: dict[str, Trouble] = {}
    for seconds, claim in sorted(waits, key=lambda wait: -wait[0]):
        if seconds >= limit and claim.repo not in troubles:
            queued = counted(sum(each.repo == claim.repo for each in waiting), "container")
            text = (
                f"{_job(claim)} has waited {span(seconds)} for {claim.wish.as_typed}. "
                f"The repo has {queued} in the queue, and `gpugate queue` says why."
            )
            ending = f"The long wait of repo {claim.repo} in the queue is over."
            troubles[claim.repo] = Trouble(text, ending, 0, 0, claim.repo, claim.container, claim.account)
    return Seen(troubles)


def idle_reservations(scene: Scene, told: Collection[str]) -> Seen:
    if scene.sample is None:
        return Seen(unknown=told)
    troubles = {}
    for (repo, device), idle in read_totals().idle.items():
        if (seconds := int(scene.now.timestamp()) - idle.since) >= scene.settings.idle_seconds:
            name, how = f"The reservation of {device} for repo {repo}", {"held": idle.is_held, "idle_seconds": seconds}
            text = f"{name} has been {idleness(how)}. It could be lent, or put in the pool."
            troubles[f"{repo} {device}"] = Trouble(text, f"{name} is in use again, or has ended.", repo=repo)
    return Seen(troubles)


def full_disks(scene: Scene, told: Collection[str]) -> Seen:
    """A folder with a project quota gives that as its filesystem's size, so this sees `limits.disk` too."""
    config, troubles, seen, unknown = scene.config, {}, set(), set(told)
    folders = {Path(config.data_root): "", paths.STATE_DIR: "", paths.RUN_DIR: ""}
    folders.update({config.folder(repo): repo for repo in sorted(config.repos)})
    for folder, repo in folders.items():
        with contextlib.suppress(OSError):
            room, is_limited = os.statvfs(folder), bool(repo and config.repos[repo].disk_bytes)
            disk = folder.stat().st_dev, room.f_blocks, is_limited and repo
            unknown.discard(str(folder))
            if disk in seen:
                continue
            seen.add(disk)
            blocks = _percent(room.f_blocks - room.f_bfree, room.f_bavail)
            files = _percent(room.f_files - room.f_ffree, room.f_favail)
            if max(blocks, files) >= (ROOMY_PERCENT if str(folder) in told else FULL_PERCENT):
                name = f"The limits.disk of repo {repo}" if is_limited else f"The filesystem of {folder}"
                left = size_text(room.f_bavail * room.f_frsize) if blocks >= files else counted(room.f_favail, "file")
                text = f"{name} is {max(blocks, files)}% full, with room for {left}. Delete something, or enlarge it."
                troubles[str(folder)] = Trouble(text, f"{name} has room again.", repo=repo)
    return Seen(troubles, unknown & set(map(str, folders)))


def _percent(used: int, available: int) -> int:
    return 100 * used // max(1, used + available)


def failed_units(_scene: Scene, _told: Collection[str]) -> Seen:
    suspects = systemd.units_in("failed,activating,deactivating", "gpugate-*")
    troubles = {
        unit: Trouble(text, f"{unit} no longer fails.", UNIT_SECONDS, UNIT_CALM_SECONDS)
        for unit, properties in systemd.show(sorted(suspects), "SubState", "Result", "NRestarts").items()
        # Only services count their restarts.
        for text in describe_failing({unit: {"NRestarts": [""], **properties}})
    }
    return Seen(troubles)


def coming_limits(scene: Scene, told: Collection[str]) -> Seen:
    terms, troubles = read_ledger(paths.LEDGER).pool, {}
    for claim in read_book(claims_path(paths.LEDGER)).holding:
        end, allowed = deadline(claim, terms), allowed_seconds(claim, terms)
        runs_on = claim.id in told or (claim.state == RUNNING and not claim.ending)
        if runs_on and end and allowed and (end - scene.now).total_seconds() <= min(NOTICE_SECONDS, allowed / 4):
            text = f"{_job(claim)} reaches its time limit at {format_time(end)}, and is stopped then."
            troubles[claim.id] = Trouble(text, "", 0, 0, claim.repo, claim.container, claim.account)
    return Seen(troubles)


def _job(claim: Claim) -> str:
    return job_title(claim.container, claim.repo, claim.account)


# Each is given the subjects that have been told, and have not ended.
LOOKS: Mapping[str, Callable[[Scene, Collection[str]], Seen]] = {
    receivers.CARD_UNHEALTHY: sick_cards,
    receivers.HANDOVER_WAITS: waiting_handovers,
    receivers.LONG_WAIT: long_waits,
    receivers.IDLE_RESERVATION: idle_reservations,
    receivers.DISK_FULL: full_disks,
    receivers.UNIT_FAILED: failed_units,
    receivers.TIME_LIMIT: coming_limits,
}
