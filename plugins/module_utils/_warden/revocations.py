"""Stopping, or naming, the containers that have lost their cards."""

from __future__ import annotations

import logging
import threading

from .._access.enforce import enforce_revocations
from .._access.holders import Holder
from .._access.host import Host
from .duty import attempt

log = logging.getLogger(__name__)


def act_on_revocations(host: Host, grants_changed: threading.Event) -> None:
    named: list[Holder] = []

    def act() -> None:
        remaining = enforce_revocations(host)
        for holder in remaining:
            if holder not in named:
                log.warning("The grant has ended, but %s still holds the device.", holder)
        named[:] = remaining

    while grants_changed.wait():
        grants_changed.clear()
        attempt(act)
