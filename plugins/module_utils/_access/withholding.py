"""The grants that stand while some reservations wait for their cards to be free."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from .._cards.catalog import CardMap, beyond, overlap
from .grants import ACTIVE, ARRIVING, POOL, Grant, cards_of, in_force, settle, whole
from .holders import Holder, Standing, standing


def withhold(
    waiting: Sequence[Grant],
    planned: Sequence[Grant],
    recorded: Sequence[Grant],
    holders: Sequence[Holder],
    card_map: CardMap,
    now: datetime,
) -> tuple[Grant, ...]:
    """Return `planned` without the reservations that are `waiting`. No repo loses a card that it is to keep."""
    withheld = {grant.key for grant in waiting}
    interim = {grant.key: grant for grant in planned if grant.key not in withheld}
    earlier = in_force(recorded, now)
    for claim in waiting:
        for old in earlier:
            # A shared grant that was suspended would follow its name onto the card that has just been freed.
            stays_put = old.exclusive or not beyond(card_map.reached_now(old.device), old.cards)
            if old.repo == claim.repo and stays_put and not beyond(whole(old).cards, whole(claim).cards):
                interim.setdefault(old.key, _stand_in(old, claim))
    for claim in waiting:
        grants = list(interim.values())
        to_keep = overlap(claim.cards, cards_of(claim.repo, earlier))
        exposed = [
            holder
            for holder in holders
            if (holder.repo == claim.repo or (holder.claimed and claim.repo == POOL))
            and (claim.device in holder.devices or overlap(holder.cards, claim.cards))
            and standing(holder, grants, now) is Standing.REVOKED
            and standing(holder, planned, now) is not Standing.REVOKED
        ]
        # Where no old name covers what the repo keeps, it has the new one, not yet to itself.
        if exposed or beyond(to_keep, cards_of(claim.repo, in_force(grants, now))):
            interim[claim.key] = replace(claim, exclusive=False)
    return settle(list(interim.values()), card_map, now)


def _stand_in(old: Grant, claim: Grant) -> Grant:
    """A borrowed card that the repo is now to keep is its own meanwhile."""
    kept = replace(old, until=claim.until)
    if not old.lent_by:
        return kept
    return replace(kept, lent_by="", start=None, state=ACTIVE, exclusive=old.state != ARRIVING)
