"""Keeping the recorded grants and the fences true to the clock and the hardware, with no Ansible run."""

from __future__ import annotations

from dataclasses import replace

from .._common import paths
from .._common.errors import GpugateError
from .._common.times import utc_now
from .._grants.ledger import Ledger
from .._grants.states import settle
from .._grants.store import Store
from .fence import align_fences, close_fences
from .live_devices import LiveDevices, read_live_devices

_ACCOUNT = "gpugate-warden"


def reconcile() -> tuple[Store, LiveDevices]:
    ledger = Ledger(paths.GRANTS)
    with ledger.lock():
        try:
            live, before = read_live_devices(), ledger.read()
        except GpugateError:
            close_fences()
            raise
        now = utc_now()
        after = replace(before, grants=settle(before.grants, live.card_map, now))
        # The kernel first: a loan ends on a full disk too.
        align_fences(after.grants, live)
        ledger.commit(before, after, _ACCOUNT, now)
    return after, live
