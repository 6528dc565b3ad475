"""A grant: one repo, one exact name. `states` says what its states mean."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .._common.times import format_time, read_time

ACTIVE = "active"
SUSPENDED = "suspended"
MISSING = "missing"
EXPIRED = "expired"
STORED_STATES = (ACTIVE, SUSPENDED, MISSING, EXPIRED)
# Only a loan with `lent_by` has the next three, and only a grant whose card such a loan has taken has the last.
BOOKED = "booked"
ARRIVING = "arriving"
RETURNING = "returning"
LENT = "lent"
LOAN_STATES = (*STORED_STATES, BOOKED, ARRIVING, RETURNING)

# The pool's cards are on record as the reservations of this repo. No real one can have the name.
POOL = "(pool)"

_FIELDS = ("repo", "device", "exclusive", "until", "cards", "state", "reason")


@dataclass(frozen=True)
class Grant:
    repo: str
    device: str
    exclusive: bool = False
    until: datetime | None = None
    # What the name reached when it was granted. An exclusive grant reserves these, whatever its name reaches now.
    cards: frozenset[str] = frozenset()
    state: str = ACTIVE
    reason: str = ""
    # The repo whose reservation this grant borrows, from `start`.
    lent_by: str = ""
    start: datetime | None = None
    # Cards that are out on such a loan, and so are not among `cards` for now.
    lent: frozenset[str] = frozenset()

    @property
    def key(self) -> tuple[str, str]:
        return self.repo, self.device

    @property
    def terms(self) -> tuple[object, ...]:
        """What only a run can change, and the warden cannot."""
        return self.exclusive, self.until, self.lent_by, self.start

    def has_ended(self, now: datetime) -> bool:
        # A recorded expiry stands even if the clock is set back.
        return self.state == EXPIRED or (self.until is not None and self.until <= now)

    def state_at(self, now: datetime) -> str:
        return EXPIRED if self.has_ended(now) else self.state

    def describe(self) -> str:
        terms = ["exclusive"] if self.exclusive else []
        terms += [f"lent by {self.lent_by}"] if self.lent_by else []
        terms += [f"from {format_time(self.start)}"] if self.start else []
        terms += [f"until {format_time(self.until)}"] if self.until else []
        terms += [self.state] if self.state != ACTIVE else []
        return f"{self.device} ({', '.join(terms)})" if terms else self.device

    def to_record(self) -> dict[str, Any]:
        loan = {"lent_by": self.lent_by, "from": format_time(self.start) if self.start else None}
        return {
            "repo": self.repo,
            "device": self.device,
            "exclusive": self.exclusive,
            "until": format_time(self.until) if self.until else None,
            "cards": sorted(self.cards | self.lent),
            "state": self.state,
            "reason": self.reason,
            **(loan if self.lent_by else {}),
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Grant:
        """Read what `to_record` wrote. Raise KeyError, TypeError or ValueError for anything else."""
        known: dict[str, Any] = {name: record[name] for name in _FIELDS}
        lent_by, times = record.get("lent_by", ""), (record["until"] or "", record.get("from") or "")
        texts = (record["repo"], record["device"], record["reason"], lent_by, *times, *record["cards"])
        if not (all(isinstance(text, str) for text in texts) and isinstance(record["exclusive"], bool)):
            raise TypeError("a field of a grant has the wrong type")
        if record["state"] not in (LOAN_STATES if lent_by else STORED_STATES):
            raise ValueError(f"unknown state {record['state']!r}")
        until, start = (read_time(time) if time else None for time in times)
        known.update(until=until, start=start, lent_by=lent_by, cards=frozenset(record["cards"]))
        return cls(**known)
