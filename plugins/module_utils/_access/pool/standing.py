"""Which claims the pool's cards and the repos' shares still cover. For the others, on_revoke applies."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from ..._base.cdi_names import own_wish
from ..._base.codec import DamagedError
from ..._cards.catalog import CardMap, Cards, beyond, overlap
from ..grants import POOL, Grant, admitting, cards_of, in_force
from ..holders import Holder
from .claims import RUNNING, Claim, claims_path, read_book
from .terms import Pool, Terms, read_terms, terms_path


def read_claims(grants_path: Path, card_map: CardMap) -> tuple[Sequence[Claim], Terms | None]:
    """Return the claims that hold cards, and the terms. Damage to either must hold up no grant, and harm no job."""
    claims: Sequence[Claim] = ()
    terms = None
    with contextlib.suppress(DamagedError):
        claims = by_best_names(read_book(claims_path(grants_path)).holding, card_map)
    with contextlib.suppress(DamagedError):
        terms = read_terms(terms_path(grants_path))
    return claims, terms


def by_best_names(claims: Sequence[Claim], card_map: CardMap) -> tuple[Claim, ...]:
    """A card that was named on weaker evidence gets the name that its grant has got."""
    return tuple(replace(c, cards=frozenset(map(card_map.best_name, c.cards))) if c.cards else c for c in claims)


def unrecorded_claims(claims: Sequence[Claim], holders: Sequence[Holder], pool: Pool) -> list[Claim]:
    """Only a claim can have started a container with a name of its own. So a lost book harms no running job."""
    known, found = {claim.id for claim in claims if claim.holds}, []
    for holder in holders:
        devices = {device: cards for device, cards in pool.devices.items() if overlap(cards, holder.cards)}
        if holder.id not in known and devices and (wish := own_wish(holder.devices)):
            claim = Claim(holder.repo, holder.id, holder.container, wish.own_name, RUNNING)
            found.append(replace(claim, devices=tuple(devices), cards=frozenset().union(*devices.values())))
    return found


def standing_claims(
    claims: Sequence[Claim], terms: Terms | None, grants: Sequence[Grant], now: datetime
) -> Mapping[str, Cards]:
    """Return the cards of each claim that stands, by container id. Terms that cannot be read end no claim.

    Under a smaller share, the oldest claims stand. A card that the repo has been granted since counts for nothing.
    """
    grants, held, standing = in_force(grants, now), Counter[str](), {}
    for claim in sorted((claim for claim in claims if claim.holds), key=lambda claim: claim.since or now):
        pooled = beyond(claim.cards, cards_of(claim.repo, grants))
        fits = terms is None or not pooled or held[claim.repo] + len(pooled) <= terms.shares.get(claim.repo, 0)
        if fits and not beyond(pooled, cards_of(POOL, grants)):
            held[claim.repo] += len(pooled)
            standing[claim.id] = claim.cards
    return standing


def with_claims(
    holders: Sequence[Holder], claims: Sequence[Claim], terms: Terms | None, grants: Sequence[Grant], now: datetime
) -> list[Holder]:
    """Return the holders, each with the cards that it has by a claim that stands."""
    claims = [*claims, *unrecorded_claims(claims, holders, Pool.of(terms, grants, now))]
    standing = standing_claims(claims, terms, grants, now)
    return [replace(holder, claimed=standing.get(holder.id, frozenset())) for holder in holders]


def claimed_grants(claims: Sequence[Claim], terms: Terms | None, grants: Sequence[Grant], now: datetime) -> list[Grant]:
    """Return the pool's grants that are claimed, each as the claiming repo's. The fences open these."""
    standing = standing_claims(claims, terms, grants, now)
    return [
        replace(grant, repo=claim.repo)
        for claim in claims
        if claim.id in standing
        for grant in admitting(grants, now)
        if grant.repo == POOL and overlap(grant.cards, claim.cards)
    ]
