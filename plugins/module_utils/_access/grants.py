"""A grant gives one owner one exact name. Tables say what each of its states means, and what leads to it.

A grant's state follows from what is found now, and not from its past. One exception is EXPIRED, which is final: setting
the clock back must not revive a loan whose card has moved on. The other is a card that is lent, which passes between
two repos only once `loans.hand_over` has seen it free. The tables keep this true: no grant that admits reaches a card
that another repo's reservation remembers.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum
from typing import Any, NamedTuple

from .._base.times import format_time, read_time
from .._cards.catalog import CardMap, beyond, overlap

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


def is_out(loan: Grant) -> bool:
    """Tell whether the owner is without the card: from the loan's start until the borrower's jobs have left it."""
    return bool(loan.lent_by) and loan.state not in (BOOKED, EXPIRED)


def whole(grant: Grant) -> Grant:
    """Return the grant as it would be with no card lent."""
    restored = replace(grant, cards=grant.cards | grant.lent, lent=frozenset())
    return replace(restored, state=ACTIVE, reason="") if grant.state == LENT else restored


def less_what_is_lent(grants: Sequence[Grant]) -> tuple[Grant, ...]:
    loans = list(filter(is_out, grants))
    reduced = (grant if grant.lent_by else _reduced(whole(grant), loans) for grant in grants)
    return tuple(sorted(reduced, key=lambda grant: grant.key))


def describe_loan(loan: Grant) -> str:
    start = f" from {format_time(loan.start)}" if loan.start and loan.state == BOOKED else ""
    end = f" until {format_time(loan.until)}" if loan.until else ""
    return f"repo {loan.lent_by} lends {loan.device} to repo {loan.repo}{start}{end}"


def _reduced(grant: Grant, loans: Sequence[Grant]) -> Grant:
    takers = [loan for loan in loans if loan.repo != grant.repo and overlap(loan.cards, grant.cards)]
    if not takers or grant.state == EXPIRED:
        return grant
    lent = frozenset(card for card in grant.cards if any(overlap([card], loan.cards) for loan in takers))
    grant = replace(grant, cards=grant.cards - lent, lent=lent)
    reason = f"{' and '.join(map(describe_loan, takers))}. It comes back by itself, once the borrower is off the card."
    return replace(grant, state=LENT, reason=reason) if grant.state == ACTIVE else grant


class Meaning(NamedTuple):
    # The gate starts containers on the name, and the fence opens its nodes.
    admits: bool
    # The cards are still the repo's: its jobs on them go on, and a reservation keeps other repos off them.
    keeps_cards: bool
    # What the audit log calls entering the state.
    event: str


STATES = {
    ACTIVE: Meaning(admits=True, keeps_cards=True, event="resume"),
    SUSPENDED: Meaning(admits=False, keeps_cards=True, event="suspend"),
    MISSING: Meaning(admits=False, keeps_cards=True, event="vanish"),
    EXPIRED: Meaning(admits=False, keeps_cards=False, event="expire"),
    BOOKED: Meaning(admits=False, keeps_cards=False, event="book"),
    ARRIVING: Meaning(admits=False, keeps_cards=True, event="borrow"),
    RETURNING: Meaning(admits=False, keeps_cards=False, event="return"),
    # It keeps those of its cards that are not lent.
    LENT: Meaning(admits=False, keeps_cards=True, event="lend"),
}


class Finding(Enum):
    ENDED = "its `until` has passed"
    GONE = "its name reaches no card"
    TAKEN = "its name reaches a card that another repo has reserved"
    SAME = "its name reaches only cards that it was granted for"
    MOVED = "its name reaches other cards, which nobody else has reserved"


class NextState(NamedTuple):
    shared: str
    exclusive: str


# The first finding that holds decides.
TRANSITIONS = {
    Finding.ENDED: NextState(shared=EXPIRED, exclusive=EXPIRED),
    Finding.GONE: NextState(shared=MISSING, exclusive=MISSING),
    Finding.TAKEN: NextState(shared=SUSPENDED, exclusive=SUSPENDED),
    Finding.SAME: NextState(shared=ACTIVE, exclusive=ACTIVE),
    Finding.MOVED: NextState(shared=ACTIVE, exclusive=SUSPENDED),
}


class ByTheClock(NamedTuple):
    early: str
    due: str
    ended: str


# For a loan with `lent_by`. Where this table gives ACTIVE, the one above has the last word.
LOAN_TRANSITIONS = {
    BOOKED: ByTheClock(early=BOOKED, due=ARRIVING, ended=EXPIRED),
    ARRIVING: ByTheClock(early=RETURNING, due=ARRIVING, ended=RETURNING),
    **dict.fromkeys((ACTIVE, SUSPENDED, MISSING), ByTheClock(early=RETURNING, due=ACTIVE, ended=RETURNING)),
    RETURNING: ByTheClock(early=RETURNING, due=ARRIVING, ended=RETURNING),
    EXPIRED: ByTheClock(early=EXPIRED, due=EXPIRED, ended=EXPIRED),
}

_CURE = "Grant the card by its UUID name, or run playbooks/grants.yml once with -e gpugate_accept_moved_cards=true."


def admitting(grants: Iterable[Grant], now: datetime) -> list[Grant]:
    return [grant for grant in grants if STATES[grant.state_at(now)].admits]


def in_force(grants: Iterable[Grant], now: datetime) -> list[Grant]:
    return [grant for grant in grants if STATES[grant.state_at(now)].keeps_cards]


def cards_of(repo: str, grants: Iterable[Grant]) -> set[str]:
    return {card for grant in grants if grant.repo == repo for card in grant.cards}


def settle(grants: Sequence[Grant], card_map: CardMap, now: datetime) -> tuple[Grant, ...]:
    """Return the grants in the states that the clock and the hardware give them."""
    named = [replace(grant, cards=frozenset(map(card_map.best_name, grant.cards))) for grant in map(whole, grants)]
    reservations = [grant for grant in in_force(named, now) if grant.exclusive and not grant.lent_by]
    rules = ((_settled_loan if grant.lent_by else _settled, grant) for grant in named)
    return less_what_is_lent([rule(grant, reservations, card_map, now) for rule, grant in rules])


def trouble(grant: Grant, now: datetime) -> str | None:
    """Say why a grant does not admit although the inventory says that it should, and what cures that."""
    if grant.state == EXPIRED and grant.until and grant.until > now:
        return (
            f"is on record as ended, though it runs until {format_time(grant.until)}: the host's clock was ahead, or "
            "is behind now. Check the clock. To restore the loan, move its `until` by a minute and run grants.yml."
        )
    return f"is {grant.state}: {grant.reason}" if grant.state_at(now) in (SUSPENDED, MISSING) else None


def troubles(grants: Iterable[Grant], now: datetime) -> list[str]:
    return [f"{_title(grant)} {why}" for grant in grants if (why := trouble(grant, now))]


def _title(grant: Grant) -> str:
    return f"The pool's {grant.device}" if grant.repo == POOL else f"The grant of {grant.device} to repo {grant.repo}"


def _settled(grant: Grant, reservations: Sequence[Grant], card_map: CardMap, now: datetime) -> Grant:
    finding, reason = _examine(grant, reservations, card_map, now)
    state = TRANSITIONS[finding].exclusive if grant.exclusive else TRANSITIONS[finding].shared
    if state != ACTIVE:
        return replace(grant, state=state, reason=reason)
    cards = card_map.reached_now(grant.device) if finding is Finding.MOVED else grant.cards
    return replace(grant, cards=cards, state=state, reason="")


def _settled_loan(loan: Grant, reservations: Sequence[Grant], card_map: CardMap, now: datetime) -> Grant:
    row = LOAN_TRANSITIONS[loan.state]
    state = row.ended if loan.has_ended(now) else row.early if loan.start and now < loan.start else row.due
    if state != ACTIVE:
        return replace(loan, state=state, reason="")
    return _settled(loan, [grant for grant in reservations if grant.repo != loan.lent_by], card_map, now)


def _examine(grant: Grant, reservations: Sequence[Grant], card_map: CardMap, now: datetime) -> tuple[Finding, str]:
    if grant.has_ended(now):
        return Finding.ENDED, ""
    reached = card_map.reached_now(grant.device)
    if not reached:
        cause = "its device node does not exist" if grant.device in card_map.names else "no valid CDI spec defines it"
        return Finding.GONE, f"{cause}. Bring the device back and run site.yml, or revoke it."
    move = f"the name now reaches {', '.join(sorted(reached))}, but was granted for {', '.join(sorted(grant.cards))}"
    for reservation in reservations:
        if reservation.repo != grant.repo and (taken := overlap(reached, reservation.cards)):
            return Finding.TAKEN, f"{move}, and {taken[0]} is reserved for repo {reservation.repo}. {_CURE}"
    if beyond(reached, grant.cards):
        return Finding.MOVED, f"{move}, and a reservation stays with its card. {_CURE}"
    return Finding.SAME, ""
