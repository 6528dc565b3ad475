"""Running containers and the cards that they hold. A job that has its card makes no more requests to refuse."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .._cdi.cards import Cards, beyond, overlap
from .grant import Grant


@dataclass(frozen=True)
class Holder:
    repo: str
    container: str
    id: str
    devices: tuple[str, ...]
    cards: Cards

    def __str__(self) -> str:
        return f"container {self.container} of repo {self.repo} ({', '.join(self.devices or sorted(self.cards))})"

    def to_record(self) -> dict[str, Any]:
        return {**vars(self), "devices": list(self.devices), "cards": sorted(self.cards)}


def revoked_holders(holders: Sequence[Holder], grants: Sequence[Grant], now: datetime) -> list[Holder]:
    """Return those that lost both the name and the card.

    So neither a change of hardware nor a grant of the same card under another name condemns a job.
    """
    revoked = []
    for holder in holders:
        own = [grant for grant in grants if grant.repo == holder.repo and not grant.has_ended(now)]
        lost_name = set(holder.devices) - {grant.device for grant in own}
        if lost_name and beyond(holder.cards, [card for grant in own for card in grant.cards]):
            revoked.append(holder)
    return revoked


def in_the_way(holders: Sequence[Holder], reservations: Sequence[Grant]) -> list[tuple[Holder, Grant]]:
    return [
        (holder, grant)
        for grant in reservations
        for holder in holders
        if holder.repo != grant.repo and overlap(holder.cards, grant.cards)
    ]
