"""What only the host can tell of gpugate_pool: that each of its names is one card, which nothing else reaches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from ..._cdi.cards import CardMap, overlap
from ..grant import POOL, Grant


def misfits(grants: Sequence[Grant], new: Sequence[Grant], card_map: CardMap) -> Iterator[str]:
    """Only what is `new` can be refused: hardware that moves under the pool must not stop a run."""
    for grant in new:
        if grant.repo == POOL and len(grant.cards) > 1:
            yield f"gpugate_pool: {grant.device} reaches {len(grant.cards)} cards. List each under a name of its own."
    for first, second in itertools.combinations(sorted(grants, key=lambda grant: grant.repo != POOL), 2):
        if first.repo != POOL:
            break
        if not ((first in new or second in new) and overlap(card_map.sharing_memory(first.cards), second.cards)):
            continue
        if second.repo == POOL:
            yield f"gpugate_pool: {first.device} and {second.device} share a card or its memory. Keep one."
        else:
            yield (
                f"{first.device} is in gpugate_pool, and repo {second.repo}'s grant of {second.device} reaches the "
                "same card. Take the card out of one of the two."
            )
