"""Keeping the recorded grants and the fences true to the clock and the hardware, with no Ansible run."""

from __future__ import annotations

from dataclasses import replace

from ..._cdi.ledger import Ledger
from ..._cdi.settling import settle
from ..._cdi.store import Store
from ..._common import paths
from ..._common.errors import GpugateError
from ..._common.times import utc_now
from .fence import align_fences, close_fences
from .survey import Survey, take_survey

_ACCOUNT = "gpugate-warden"


def keep_up() -> tuple[Store, Survey]:
    ledger = Ledger(paths.GRANTS)
    with ledger.lock():
        try:
            survey, before = take_survey(), ledger.read()
        except GpugateError:
            close_fences()
            raise
        now = utc_now()
        after = replace(before, grants=settle(before.grants, survey.card_map, now))
        # The kernel first: a loan ends on a full disk too.
        align_fences(after.grants, survey)
        ledger.commit(before, after, _ACCOUNT, now)
    return after, survey
