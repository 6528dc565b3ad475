"""A grant: one repo, one exact name. `states` says what its states mean."""

from __future__ import annotations

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from .._common.times import format_time, read_time

ACTIVE = "active"
SUSPENDED = "suspended"
MISSING = "missing"
EXPIRED = "expired"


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

    @property
    def key(self) -> tuple[str, str]:
        return self.repo, self.device

    def has_ended(self, now: datetime) -> bool:
        # A recorded expiry stands even if the clock is set back.
        return self.state == EXPIRED or (self.until is not None and self.until <= now)

    def state_at(self, now: datetime) -> str:
        return EXPIRED if self.has_ended(now) else self.state

    def describe(self) -> str:
        terms = ["exclusive"] if self.exclusive else []
        terms += [f"until {format_time(self.until)}"] if self.until else []
        terms += [self.state] if self.state != ACTIVE else []
        return f"{self.device} ({', '.join(terms)})" if terms else self.device

    def to_record(self) -> dict[str, Any]:
        return {
            "repo": self.repo,
            "device": self.device,
            "exclusive": self.exclusive,
            "until": format_time(self.until) if self.until else None,
            "cards": sorted(self.cards),
            "state": self.state,
            "reason": self.reason,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Grant:
        """Read what `to_record` wrote. Raise KeyError, TypeError or ValueError for anything else."""
        texts = (record["repo"], record["device"], record["reason"], record["until"] or "", *record["cards"])
        if not (all(isinstance(text, str) for text in texts) and isinstance(record["exclusive"], bool)):
            raise TypeError("a field of a grant has the wrong type")
        if record["state"] not in (ACTIVE, SUSPENDED, MISSING, EXPIRED):
            raise ValueError(f"unknown state {record['state']!r}")
        until = read_time(record["until"]) if record["until"] else None
        known = {field.name: record[field.name] for field in fields(cls)}
        return cls(**{**known, "until": until, "cards": frozenset(record["cards"])})
