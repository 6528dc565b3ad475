"""Running containers and the cards that they hold. A job that has its card makes no more requests to refuse."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import Any

from .._base.cdi_names import as_typed, own_wish
from .._base.times import format_time
from .._cards.catalog import Cards, beyond, overlap
from .grants import MISSING, POOL, Grant, cards_of, describe_loan, in_force

# What an NVIDIA card is called while neither its driver nor a spec gives its UUID.
_UNIDENTIFIED = re.compile(r"/dev/nvidia\d+.*")


@dataclass(frozen=True)
class Holder:
    repo: str
    container: str
    id: str
    # The names that it asked for. There are none where its engine's files cannot be read.
    devices: tuple[str, ...] = ()
    cards: Cards = frozenset()
    # The nodes that it was started with, as systemd spells them: /dev/char/195:0.
    numbers: frozenset[str] = frozenset()
    # Its cgroup's number, which tells this start of the container from the next.
    start: int = 0
    # The cards that it has by a claim on the pool that stands.
    claimed: Cards = field(default=frozenset(), compare=False)

    def __str__(self) -> str:
        return f"container {self.container} of repo {self.repo} ({', '.join(self._names or sorted(self.cards))})"

    def to_record(self) -> dict[str, Any]:
        names = {"repo": self.repo, "container": self.container, "id": self.id}
        return {**names, "devices": self._names, "cards": sorted(self.cards)}

    @property
    def _names(self) -> list[str]:
        return list(map(as_typed, self.devices))


class Standing(Enum):
    GRANTED = "it has each of its cards by a claim, or by its repo's grant under whatever name"
    ASTRAY = "its repo lacks one of them, but by a change of hardware and not of grants"
    REVOKED = "its repo has lost one of them"


def standing(holder: Holder, grants: Sequence[Grant], now: datetime) -> Standing:
    """The one rule for whether a job has lost its grant. It goes by card; a name can only excuse."""
    own = [grant for grant in in_force(grants, now) if grant.repo == holder.repo]
    is_covered = not beyond(holder.claimed, cards_of(holder.repo, own) | cards_of(POOL, in_force(grants, now)))
    claimed = holder.claimed if is_covered else frozenset()
    lacking = beyond(holder.cards, cards_of(holder.repo, own) | claimed)
    if not lacking:
        return Standing.GRANTED
    if any(overlap(lacking, grant.lent) for grant in own):
        return Standing.REVOKED
    unclaimed = {name for name in holder.devices if not (claimed and own_wish([name]))}
    renumbered = holder.devices and unclaimed <= {grant.device for grant in own}
    maybe_missing = all(map(_UNIDENTIFIED.fullmatch, lacking)) and any(grant.state == MISSING for grant in own)
    return Standing.ASTRAY if renumbered or maybe_missing else Standing.REVOKED


def revoked_holders(holders: Sequence[Holder], grants: Sequence[Grant], now: datetime) -> list[Holder]:
    return [holder for holder in holders if standing(holder, grants, now) is Standing.REVOKED]


def in_the_way(holders: Sequence[Holder], reservations: Sequence[Grant]) -> list[tuple[Holder, Grant]]:
    return [
        (holder, grant)
        for grant in reservations
        for holder in holders
        if holder.repo != grant.repo
        and overlap(beyond(holder.cards, holder.claimed if grant.repo == POOL else ()), grant.cards)
    ]


def why_revoked(holder: Holder, grants: Sequence[Grant], now: datetime) -> str:
    """`grants` are those that are in force or on their way to it."""
    lost = beyond(holder.cards, cards_of(holder.repo, in_force(grants, now)))
    for loan in in_force(grants, now):
        if loan.lent_by == holder.repo and overlap(loan.cards, lost):
            return describe_loan(loan)
    if own_wish(holder.devices) and not holder.claimed:
        return _why_unclaimed(holder, lost, grants, now)
    loans = [g for g in grants if g.repo == holder.repo and g.has_ended(now) and overlap(g.cards, lost)]
    reason = next(
        (f"its repo's loan of {loan.device} ended at {format_time(loan.until)}" for loan in loans if loan.until),
        f"its repo's grant of {', '.join(lost)} was revoked",
    )
    heirs = in_the_way([holder], [grant for grant in in_force(grants, now) if grant.exclusive])
    return reason + "".join(f", and {_inheritance(grant)}" for _holder, grant in heirs)


def _inheritance(grant: Grant) -> str:
    return f"{grant.device} is in the pool" if grant.repo == POOL else f"repo {grant.repo} reserves {grant.device}"


def _why_unclaimed(holder: Holder, lost: Sequence[str], grants: Sequence[Grant], now: datetime) -> str:
    if gone := beyond(lost, cards_of(POOL, in_force(grants, now))):
        return f"its card {', '.join(gone)} was taken out of the pool"
    return f"repo {holder.repo}'s share of the pool was taken away, or made smaller"
