"""What time and hardware changes do to recorded grants.

The invariant: no active grant reaches a card that another repo's exclusive grant remembers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from .._cdi.cards import CardMap, beyond, overlap
from .grant import ACTIVE, EXPIRED, MISSING, SUSPENDED, Grant

_CURE = "Grant the card by its UUID name, or run playbooks/grants.yml once with -e gpugate_accept_moved_cards=true."


def settle(grants: Sequence[Grant], card_map: CardMap, now: datetime) -> tuple[Grant, ...]:
    named = [replace(grant, cards=frozenset(map(card_map.best_name, grant.cards))) for grant in grants]
    reservations = [grant for grant in named if grant.exclusive and not grant.has_ended(now)]
    return tuple(sorted((_settled(grant, reservations, card_map, now) for grant in named), key=lambda g: g.key))


def _settled(grant: Grant, reservations: Sequence[Grant], card_map: CardMap, now: datetime) -> Grant:
    if grant.has_ended(now):
        return replace(grant, state=EXPIRED, reason="")
    reached = card_map.reached_now(grant.device)
    if not reached:
        cause = "its device node does not exist" if grant.device in card_map.names else "no valid CDI spec defines it"
        return replace(grant, state=MISSING, reason=f"{cause}. Bring the device back and run site.yml, or revoke it.")
    move = f"the name now reaches {', '.join(sorted(reached))}, but was granted for {', '.join(sorted(grant.cards))}"
    for reservation in reservations:
        if reservation.repo != grant.repo and (taken := overlap(reached, reservation.cards)):
            reason = f"{move}, and {taken[0]} is reserved for repo {reservation.repo}. {_CURE}"
            return replace(grant, state=SUSPENDED, reason=reason)
    if not beyond(reached, grant.cards):
        return replace(grant, state=ACTIVE, reason="")
    if grant.exclusive:
        return replace(grant, state=SUSPENDED, reason=f"{move}, and a reservation stays with its card. {_CURE}")
    return replace(grant, cards=reached, state=ACTIVE, reason="")
