"""Keeping the firewall and the resolvers: other tools flush every table, and DHCP changes the host's resolvers."""

from __future__ import annotations

import time

from ..._repos.network.reconcile import align_network
from .duty import attempt

_PAUSE_SECONDS = 5.0


def keep_network() -> None:
    while True:
        attempt(align_network)
        time.sleep(_PAUSE_SECONDS)
