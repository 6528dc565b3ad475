"""A grant gives one owner one exact name. Tables say what each of its states means, and what leads to it.

A grant's state follows from what is found now, and not from its past. One exception is EXPIRED, which is final: setting
the clock back must not revive a loan whose card has moved on. The other is a card that changes hands, which passes only
once `pass_cards` has seen it empty. The tables keep this true: no grant that admits reaches a card that another owner's
reservation remembers.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from enum import Enum
from typing import Any, NamedTuple

from .._base.times import format_time
from .._cards.catalog import CardMap, Cards, beyond, overlap
from .._declare.grants import POOL, DeclaredGrant, Owner

ACTIVE = "active"
SUSPENDED = "suspended"
MISSING = "missing"
EXPIRED = "expired"
ARRIVING = "arriving"
# Only a loan with `lent_by` has the next two, and only a grant whose card such a loan has taken has the last.
BOOKED = "booked"
RETURNING = "returning"
LENT = "lent"

_CURE = "Grant the card by its UUID name, or run playbooks/grants.yml once with -e gpugate_accept_moved_cards=true."


class Meaning(NamedTuple):
    # The gate starts containers on the name, and the fence opens its nodes.
    admits: bool
    # The cards are still the repo's: its jobs on them go on, and a reservation keeps other repos off them.
    keeps_cards: bool
    # What the audit log calls entering the state.
    event: str
    # For the manual's reference.
    text: str


STATES = {
    ACTIVE: Meaning(admits=True, keeps_cards=True, event="resume", text="The repo can start containers on the card."),
    SUSPENDED: Meaning(
        admits=False,
        keeps_cards=True,
        event="suspend",
        text="The name now reaches [another card](../tasks/grants.md#when-cards-are-renumbered), and following it "
        "would break a reservation.",
    ),
    MISSING: Meaning(
        admits=False,
        keeps_cards=True,
        event="vanish",
        text="No spec defines the name, or its device nodes are gone. The grant is kept until they return.",
    ),
    EXPIRED: Meaning(
        admits=False,
        keeps_cards=False,
        event="expire",
        text="Its `until` has passed. It reserves nothing, and only a new `until` renews it.",
    ),
    BOOKED: Meaning(
        admits=False,
        keeps_cards=False,
        event="book",
        text="It is a loan whose `from` has not come yet, so the owner still has the card.",
    ),
    ARRIVING: Meaning(
        admits=False,
        keeps_cards=True,
        event="await",
        text="The card is changing hands, and waits for the previous holder's jobs to end.",
    ),
    RETURNING: Meaning(
        admits=False,
        keeps_cards=False,
        event="return",
        text="It is a loan that has ended, and the card waits for the borrower's jobs to end.",
    ),
    # It keeps those of its cards that are not lent.
    LENT: Meaning(
        admits=False, keeps_cards=True, event="lend", text="The repo owns the card, and has lent it to another."
    ),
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


@dataclass(frozen=True)
class Grant(DeclaredGrant):
    """What was declared, with what the host has made of it."""

    # What the name reached when it was granted. An exclusive grant reserves these, whatever its name reaches now.
    cards: Cards = frozenset()
    state: str = ACTIVE
    reason: str = ""
    # Cards that are out on a loan, and so are not among `cards` for now.
    lent: Cards = frozenset()
    # Cards that other repos have yet to leave. Where it shared them all before, it goes on sharing them meanwhile.
    awaits: Cards = frozenset()
    shared_before: bool = False
    # A loan that has left the inventory is on record until its card is home.
    is_called_back: bool = False

    def __post_init__(self) -> None:
        if self.state not in STATES or (self.lent_by and self.state not in LOAN_TRANSITIONS):
            raise ValueError(f"a grant cannot be {self.state!r}")

    @classmethod
    def of(cls, declared: DeclaredGrant) -> Grant:
        return cls(**{each.name: getattr(declared, each.name) for each in fields(DeclaredGrant)})

    @property
    def on_its_way(self) -> Cards:
        """Return the cards that are to pass to `heir` once they are empty."""
        return self.cards if self.lent_by and self.state in (ARRIVING, RETURNING) else self.awaits

    @property
    def heir(self) -> Owner:
        return self.lent_by if self.state == RETURNING else self.owner

    @property
    def is_out(self) -> bool:
        """Tell whether the lender is without the card: from the loan's start until the borrower's jobs have left."""
        return bool(self.lent_by) and self.state not in (BOOKED, EXPIRED)

    def has_ended(self, now: datetime) -> bool:
        # A recorded expiry stands even if the clock is set back.
        return self.state == EXPIRED or super().has_ended(now)

    def state_at(self, now: datetime) -> str:
        return EXPIRED if self.has_ended(now) else self.state

    def describe(self) -> str:
        terms = ["exclusive"] if self.exclusive else []
        terms += ["lends when idle"] if self.lend_idle else []
        terms += [f"lent by {self.lent_by}"] if self.lent_by else []
        terms += [f"from {format_time(self.start)}"] if self.start else []
        terms += [f"until {format_time(self.until)}"] if self.until else []
        terms += [self.state] if self.state != ACTIVE else []
        return f"{self.device} ({', '.join(terms)})" if terms else self.device

    def to_record(self) -> dict[str, Any]:
        """As the modules return it and the audit log has it."""
        loan = {"lent_by": self.lent_by, "from": format_time(self.start) if self.start else None}
        return {
            "repo": str(self.owner),
            "device": self.device,
            "exclusive": self.exclusive,
            "until": format_time(self.until) if self.until else None,
            "cards": sorted(self.cards | self.lent),
            "state": self.state,
            "reason": self.reason,
            **(loan if self.lent_by else {}),
            **({"lend_idle": True} if self.lend_idle else {}),
        }


def admitting(grants: Iterable[Grant], now: datetime) -> list[Grant]:
    return [grant for grant in grants if STATES[grant.state_at(now)].admits]


def in_force(grants: Iterable[Grant], now: datetime) -> list[Grant]:
    return [grant for grant in grants if STATES[grant.state_at(now)].keeps_cards]


def cards_of(owner: Owner, grants: Iterable[Grant]) -> set[str]:
    return {card for grant in grants if grant.owner == owner for card in grant.cards}


def next_turning_point(grants: Sequence[Grant], now: datetime) -> datetime | None:
    """Return when the clock alone next changes a grant."""
    ends = (grant.until for grant in in_force(grants, now))
    starts = (grant.start for grant in grants if grant.state_at(now) == BOOKED)
    return min(filter(None, (*ends, *starts)), default=None)


def trouble(grant: Grant, now: datetime) -> str | None:
    """Say why a grant does not admit although the inventory says that it should, and what cures that."""
    if grant.state == EXPIRED and grant.until and grant.until > now:
        return (
            f"is on record as ended, though it runs until {format_time(grant.until)}: the host's clock was ahead, or "
            "is behind now. Check the clock. To restore the loan, move its `until` by a minute and run grants.yml."
        )
    return f"is {grant.state}: {grant.reason}" if grant.state_at(now) in (SUSPENDED, MISSING) else None


def title(grant: Grant) -> str:
    return f"The pool's {grant.device}" if grant.owner == POOL else f"The grant of {grant.device} to repo {grant.owner}"


def describe_loan(loan: Grant) -> str:
    start = f" from {format_time(loan.start)}" if loan.start and loan.state == BOOKED else ""
    end = f" until {format_time(loan.until)}" if loan.until else ""
    return f"repo {loan.lent_by} lends {loan.device} to repo {loan.owner}{start}{end}"


def settle(grants: Sequence[Grant], card_map: CardMap, now: datetime) -> tuple[Grant, ...]:
    """Return the grants in the states that the clock and the hardware give them."""
    named = [_by_best_names(whole(grant), card_map) for grant in grants]
    reservations = [grant for grant in in_force(named, now) if grant.exclusive and not grant.lent_by]
    rules = ((_settled_loan if grant.lent_by else _settled, grant) for grant in named)
    return less_what_is_lent([rule(grant, reservations, card_map, now) for rule, grant in rules])


def pass_cards(
    grants: Sequence[Grant], strays: Mapping[str, Cards], card_map: CardMap, now: datetime
) -> tuple[Grant, ...]:
    """Pass on each card that is empty. `strays` are the cards that each repo has lost, and is still on."""
    # The loan that follows does the waiting.
    lent_again = {card for loan in in_force(grants, now) if loan.lent_by for card in loan.cards}

    def passed(grant: Grant) -> Grant:
        wanted = card_map.sharing_memory(grant.on_its_way) if grant.exclusive else grant.on_its_way
        is_empty = not any(overlap(cards, wanted) for repo, cards in strays.items() if repo != grant.heir)
        if grant.state == RETURNING and (is_empty or not beyond(grant.cards, lent_again)):
            return replace(grant, state=EXPIRED if grant.has_ended(now) else BOOKED)
        if is_empty and grant.state == ARRIVING:
            grant = replace(grant, state=ACTIVE)
        return replace(grant, awaits=frozenset(), shared_before=False) if is_empty else grant

    after = [grant for grant in map(passed, grants) if grant.is_out or not grant.is_called_back]
    return tuple(grants) if after == list(grants) else settle(after, card_map, now)


def whole(grant: Grant) -> Grant:
    """Return the grant as it would be with no card lent."""
    if not grant.lent:
        return grant
    restored = replace(grant, cards=grant.cards | grant.lent, lent=frozenset())
    return replace(restored, state=ACTIVE, reason="") if grant.state == LENT else restored


def less_what_is_lent(grants: Sequence[Grant]) -> tuple[Grant, ...]:
    loans = [grant for grant in grants if grant.is_out]
    reduced = (grant if grant.lent_by else _reduced(whole(grant), loans) for grant in grants)
    return tuple(sorted(reduced, key=lambda grant: grant.key))


def _reduced(grant: Grant, loans: Sequence[Grant]) -> Grant:
    takers = [loan for loan in loans if loan.owner != grant.owner and overlap(loan.cards, grant.cards)]
    if not takers or grant.state == EXPIRED:
        return grant
    lent = frozenset(card for card in grant.cards if any(overlap([card], loan.cards) for loan in takers))
    grant = replace(grant, cards=grant.cards - lent, lent=lent)
    reason = f"{' and '.join(map(describe_loan, takers))}. It comes back by itself, once the borrower is off the card."
    return replace(grant, state=LENT, reason=reason) if grant.state in (ACTIVE, ARRIVING) else grant


def _by_best_names(grant: Grant, card_map: CardMap) -> Grant:
    """While a kind has one device, its control nodes cannot be told from its cards."""
    cards = frozenset(map(card_map.best_name, grant.cards - card_map.control_nodes or grant.cards))
    return replace(grant, cards=cards, awaits=frozenset(map(card_map.best_name, grant.awaits)))


def _settled(grant: Grant, reservations: Sequence[Grant], card_map: CardMap, now: datetime) -> Grant:
    finding, reason = _examine(grant, reservations, card_map, now)
    state = TRANSITIONS[finding].exclusive if grant.exclusive else TRANSITIONS[finding].shared
    if state == EXPIRED:
        grant = replace(grant, awaits=frozenset(), shared_before=False)
    if state != ACTIVE:
        return replace(grant, state=state, reason=reason)
    cards = card_map.reached_now(grant.device) if finding is Finding.MOVED else grant.cards
    return replace(
        grant, cards=cards, state=ARRIVING if grant.awaits and not grant.shared_before else ACTIVE, reason=""
    )


def _settled_loan(loan: Grant, reservations: Sequence[Grant], card_map: CardMap, now: datetime) -> Grant:
    row = LOAN_TRANSITIONS[loan.state]
    state = row.ended if loan.has_ended(now) else row.early if loan.start and now < loan.start else row.due
    if state != ACTIVE:
        return replace(loan, state=state, reason="")
    return _settled(loan, [grant for grant in reservations if grant.owner != loan.lent_by], card_map, now)


def _examine(grant: Grant, reservations: Sequence[Grant], card_map: CardMap, now: datetime) -> tuple[Finding, str]:
    if grant.has_ended(now):
        return Finding.ENDED, ""
    reached = card_map.reached_now(grant.device)
    if not reached:
        cause = "its device node does not exist" if grant.device in card_map.names else "no valid CDI spec defines it"
        return Finding.GONE, f"{cause}. Bring the device back and run site.yml, or revoke it."
    move = f"the name now reaches {', '.join(sorted(reached))}, but was granted for {', '.join(sorted(grant.cards))}"
    for reservation in reservations:
        if reservation.owner != grant.owner and (taken := overlap(reached, reservation.cards)):
            return Finding.TAKEN, f"{move}, and {taken[0]} is reserved for repo {reservation.owner}. {_CURE}"
    if beyond(reached, grant.cards):
        return Finding.MOVED, f"{move}, and a reservation stays with its card. {_CURE}"
    return Finding.SAME, ""
