"""What the inventory can say about who has which card. The ledger in `_access` records it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Union

from .._base.times import duration_text

EVERY_CARD = "all"


@dataclass(frozen=True)
class ThePool:
    """It reserves its cards as a repo does, and hands them on by claims."""

    def __str__(self) -> str:
        return "(pool)"


POOL = ThePool()
# A repo's name, or the pool.
Owner = Union[str, ThePool]


@dataclass(frozen=True)
class DeclaredGrant:
    owner: Owner
    device: str
    exclusive: bool = False
    until: datetime | None = None
    # The repo whose reservation this grant borrows, from `start`.
    lent_by: str = ""
    start: datetime | None = None
    # Whether preemptible jobs of any repo may use the card while its owner does not.
    lend_idle: bool = False

    @property
    def key(self) -> tuple[str, str, str]:
        """A repo has one grant of a name, and any number of loans of it, which start at different times."""
        return str(self.owner), self.device, f"from {self.start}" if self.lent_by else ""

    @property
    def terms(self) -> tuple[object, ...]:
        """What only a run can change, and the warden cannot."""
        return self.exclusive, self.until, self.lent_by, self.start, self.lend_idle

    def has_ended(self, now: datetime) -> bool:
        return self.until is not None and self.until <= now


def double_booking(first: DeclaredGrant, second: DeclaredGrant, now: datetime) -> str | None:
    """Judge two loans of one card. One borrower may have it under two names at once."""
    starts = (max(loan.start or now, now) for loan in (first, second))
    are_aliases = first.owner == second.owner and first.device != second.device
    if are_aliases or max(starts) >= min(first.until or now, second.until or now):
        return None
    return (
        f"The loans of {first.device} to repo {first.owner} and of {second.device} to repo {second.owner} overlap in "
        "time. Give the later one a `from` that is no earlier than the other's `until`."
    )


@dataclass(frozen=True)
class Terms:
    """Those of the pool."""

    # How many cards each repo may hold at once.
    shares: Mapping[str, int] = field(default_factory=dict)
    max_seconds: int | None = None
    idle_seconds: int | None = None
    # How many each member of these repos may hold.
    per_person: Mapping[str, int] = field(default_factory=dict)
    parts: bool = False

    def share_of_one(self, repo: str) -> int:
        share = self.shares.get(repo, 0)
        return min(share, self.per_person.get(repo, share))

    def describe(self) -> str:
        caps = {repo: f" ({count} for each person)" for repo, count in self.per_person.items()}
        shares = [f"{repo} may hold {count}{caps.get(repo, '')}" for repo, count in sorted(self.shares.items())]
        shares += ["in parts too"] * self.parts
        limits = (("max_time", self.max_seconds), ("idle_time", self.idle_seconds))
        return ", ".join([*shares, *(f"{name} {duration_text(seconds)}" for name, seconds in limits if seconds)])
