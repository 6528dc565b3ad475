"""A reservation whose card is out on a loan. The store keeps it whole, and the rules see it without that card."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .._cdi.cards import overlap
from .._common.times import format_time
from .grant import ACTIVE, BOOKED, EXPIRED, LENT, Grant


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
