"""Keeping the nodes of cards that are out of service hidden from the daemons, since a driver can make them anew."""

from __future__ import annotations

import time

from .._access.ledger import Ledger
from .._access.masks import align_masks
from .._access.outages import read_outages
from .._base import paths
from .._base.changes import Changes
from .duty import Mender

_PAUSE_SECONDS = 5.0


def keep_masks() -> None:
    # Whoever ends an outage takes the masks away, unless it is killed first. So one more turn follows.
    mender, were_out = Mender(), True
    while True:
        are_out = bool(read_outages(paths.STATE_DIR))
        # Taking the lock would make a folder that is being restored.
        if (are_out or were_out) and paths.STATE_DIR.exists():
            mender.mend(_align)
        were_out = are_out
        time.sleep(_PAUSE_SECONDS)


def _align(changes: Changes) -> None:
    with Ledger(paths.GRANTS).lock():
        align_masks(changes)
