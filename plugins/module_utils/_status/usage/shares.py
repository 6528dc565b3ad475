"""Whose a card's time is. A card that several hold is divided among them, so no second counts twice."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from ..._cdi.cards import overlap
from ..._grants.grant import POOL, Grant
from ..._grants.states import in_force
from ..._hardware.load.sample import CardSample, Sample


class User(NamedTuple):
    # None outside the gate.
    repo: str | None
    account: str | None


class Use(NamedTuple):
    held: float = 0
    # Time weighted by load: an hour at 50% is half an hour.
    busy: float = 0
    # The part of `held` in which the load could not be read.
    unknown: float = 0

    def plus(self, other: Use, times: float = 1) -> Use:
        return Use(self.held + other.held * times, self.busy + other.busy * times, self.unknown + other.unknown * times)


def shares(card: CardSample) -> dict[User, Use]:
    """Return what one second of the card adds for each of its users."""
    outsiders = {User(None, process.account) for process in card.load.outsiders}
    held = _held(card) or dict.fromkeys(outsiders, 1 / max(1, len(outsiders)))
    if card.load.percent is None:
        return {user: Use(share, 0, share) for user, share in held.items()}
    at_work = {process.container_id for process in card.load.processes or ()}
    # The driver gives one load for the whole card, so those with a process on it share that evenly.
    workers = outsiders | {User(job.repo, job.account) for job in card.jobs or () if job.id in at_work} or set(held)
    busy = {user: card.load.percent / 100 / len(workers) for user in workers}
    return {user: Use(held.get(user, 0), busy.get(user, 0)) for user in {*held, *busy}}


def _held(card: CardSample) -> dict[User, float]:
    users_of = defaultdict(set)
    for job in card.jobs or ():
        instances = [part for part in job.parts if " " in part]
        for part in instances or [""]:
            users_of[part].add(User(job.repo, job.account))
    held: dict[User, float] = defaultdict(float)
    for part, users in users_of.items():
        for user in users:
            held[user] += (1 / max(1, card.mig_instances) if part else 1) / len(users)
    return {user: share / max(1, sum(held.values())) for user, share in held.items()}


def idle_reservations(grants: Sequence[Grant], sample: Sample, now: datetime) -> Mapping[tuple[str, str], bool]:
    """Return each reservation on which nothing is at work, by repo and device, with whether a container holds it."""
    idle = {}
    for grant in (grant for grant in in_force(grants, now) if grant.exclusive and grant.repo != POOL):
        cards = list(filter(None, map(sample.card, grant.cards)))
        held = [card for card in cards if card.jobs is None or any(overlap(j.parts, grant.cards) for j in card.jobs)]
        if cards and all(card.jobs and card.load.percent == 0 for card in held):
            idle[grant.key] = bool(held)
    return idle
