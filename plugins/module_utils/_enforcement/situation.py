"""All that a decision about grants rests on, as read under the grants' lock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from .._grants.grant import Grant
from .._grants.holders import Holder, revoked_holders, why_revoked
from .._grants.loans import hand_over
from .._grants.pool.claims import Claim
from .._grants.pool.standing import claimed_grants, with_claims
from .._grants.pool.terms import Terms
from .._grants.stops import Stop
from .._grants.store import Store
from .fence import Fences, SetFence, fence_steps, open_numbers, wanted_fences
from .live_devices import LiveDevices


@dataclass(frozen=True)
class Situation:
    store: Store
    live: LiveDevices
    holders: Sequence[Holder]
    fences: Fences
    now: datetime
    # The claims that hold cards of the pool, and its terms where there are any that can be read.
    claims: Sequence[Claim] = ()
    terms: Terms | None = None

    def holders_under(self, grants: Sequence[Grant]) -> list[Holder]:
        """Whether a claim stands depends on the grants, since the pool's cards are among them."""
        return with_claims(self.holders, self.claims, self.terms, grants, self.now)

    def fence_steps(self, grants: Sequence[Grant]) -> list[SetFence]:
        holders, claimed = self.holders_under(grants), claimed_grants(self.claims, self.terms, grants, self.now)
        return fence_steps(self.fences, wanted_fences(grants, holders, self.fences, self.live, self.now, claimed))

    def with_loans_moved(self, store: Store) -> Store:
        """A repo is on a card while its fence is open to it, and while a job that is to be stopped still runs there."""
        occupied = {repo: self.live.cards_behind(open_numbers(rules)) for repo, rules in self.fences.items()}
        for holder in self.holders if store.on_revoke == "stop" else ():
            occupied[holder.repo] = occupied.get(holder.repo, frozenset()) | holder.cards
        return replace(store, grants=hand_over(store.grants, occupied, self.live.card_map, self.now))

    def stops(self, store: Store) -> list[Stop]:
        """Return the stops that the store calls for."""
        if store.on_revoke != "stop":
            return []
        return [
            Stop(holder, why_revoked(holder, store.grants, self.now), store.grace_seconds)
            for holder in revoked_holders(self.holders_under(store.grants), store.grants, self.now)
        ]
