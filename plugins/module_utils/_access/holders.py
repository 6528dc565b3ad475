"""Whether a running container has lost its card, and why. A job that has its card makes no more requests to refuse."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import Any, NamedTuple

from .._base.times import format_time
from .._base.wishes import as_typed, own_wish
from .._cards.catalog import Cards, beyond, overlap
from .._declare.grants import POOL
from .grants import MISSING, Grant, cards_of, describe_loan, in_force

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


class Stay(NamedTuple):
    standing: Standing
    # The cards that it is on with no right to them, and why.
    lost: Cards = frozenset()
    reason: str = ""
    # Its nodes lead to a card that it never had, and that another owner has reserved. Only then is it fenced off.
    is_trespassing: bool = False


def stay_of(holder: Holder, claimed: Cards, grants: Sequence[Grant], now: datetime) -> Stay:
    """It goes by card; a name can only excuse. `claimed` are the cards that it has by a claim that stands."""
    standing = in_force(grants, now)
    own = [grant for grant in standing if grant.owner == holder.repo]
    lost = frozenset(beyond(holder.cards, cards_of(holder.repo, own) | claimed))
    if not lost:
        return Stay(Standing.GRANTED)
    unclaimed = {name for name in holder.devices if not (claimed and own_wish([name]))}
    renumbered = holder.devices and unclaimed <= {grant.device for grant in own}
    maybe_missing = all(map(_UNIDENTIFIED.fullmatch, lost)) and any(grant.state == MISSING for grant in own)
    heirs = [grant for grant in standing if grant.exclusive and overlap(grant.cards, lost)]
    if (renumbered or maybe_missing) and not any(overlap(lost, grant.lent) for grant in own):
        is_trespassing = any(overlap(lost, grant.cards - grant.on_its_way) for grant in heirs)
        return Stay(Standing.ASTRAY, lost, "the cards have changed under it", is_trespassing)
    if loan := next((loan for loan in heirs if loan.lent_by == holder.repo), None):
        return Stay(Standing.REVOKED, lost, describe_loan(loan))
    if own_wish(holder.devices) and not claimed:
        return Stay(Standing.REVOKED, lost, _why_unclaimed(holder, lost, standing))
    return Stay(Standing.REVOKED, lost, _why_revoked(holder, lost, grants, now) + "".join(map(_inheritance, heirs)))


def _why_revoked(holder: Holder, lost: Cards, grants: Sequence[Grant], now: datetime) -> str:
    loans = [g for g in grants if g.owner == holder.repo and g.has_ended(now) and overlap(g.cards, lost)]
    if ends := [(loan.until, loan.device) for loan in loans if loan.until]:
        return f"its repo's loan of {max(ends)[1]} ended at {format_time(max(ends)[0])}"
    return f"its repo's grant of {', '.join(sorted(lost))} was revoked"


def _why_unclaimed(holder: Holder, lost: Cards, grants: Sequence[Grant]) -> str:
    if gone := beyond(lost, cards_of(POOL, grants)):
        return f"its card {', '.join(gone)} was taken out of the pool"
    return f"repo {holder.repo}'s share of the pool was taken away, or made smaller"


def _inheritance(grant: Grant) -> str:
    if grant.owner == POOL:
        return f", and {grant.device} is in the pool"
    return f", and repo {grant.owner} reserves {grant.device}"
