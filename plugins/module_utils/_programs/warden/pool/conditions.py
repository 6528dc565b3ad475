"""Which of the pool's cards take no new work, and which are idle. Tests put a fake in its place."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from datetime import datetime

from ...._cdi.specs import Device
from ...._common import paths
from ...._common.errors import GpugateError
from ...._grants.grant import POOL, Grant
from ...._grants.outages import Outage, outage_of, read_outages
from ...._grants.pool.decision import Conditions
from ...._grants.states import trouble
from ...._hardware.detect.gpu import OK
from ...._hardware.load.sample import CardSample, Sample, fresh_sample, read_sample
from ...._hardware.specs.staleness import misfits

_FRESH_SECONDS = 3.0
_PATIENCE_SECONDS = 5.0


class Cards:
    def conditions(self, grants: Sequence[Grant], now: datetime) -> Conditions:
        sample = None
        with contextlib.suppress(GpugateError):
            sample = read_sample()
        # Nobody chose a card of the pool, so a sick one is passed over whatever gpugate_on_unhealthy says.
        outages = read_outages(paths.STATE_DIR, always_cordon=True)
        return judge_cards(grants, outages, None if sample is None or sample.is_stale() else sample, now)

    def take_sample(self) -> None:
        with contextlib.suppress(GpugateError):
            fresh_sample(_PATIENCE_SECONDS)

    def misfit(self, device: Device) -> str | None:
        return next(misfits(device), None)


def judge_cards(grants: Sequence[Grant], outages: Sequence[Outage], sample: Sample | None, now: datetime) -> Conditions:
    unusable, idle = {}, set()
    for grant in (grant for grant in grants if grant.repo == POOL):
        sampled = {name: card for name in grant.cards if sample and (card := sample.card(name))}
        outage = outage_of(outages, grant.device, grant.cards)
        reasons = (
            trouble(grant, now),
            outage and f"is {outage.state}: {outage.reason}",
            *map(_why_not, sampled.values()),
        )
        if reason := next(filter(None, reasons), None):
            unusable[grant.device] = reason
        idle |= {name for name, card in sampled.items() if card.load.percent == 0}
    return Conditions(unusable, frozenset(idle), sample is not None and sample.age_seconds() <= _FRESH_SECONDS)


def _why_not(card: CardSample) -> str | None:
    if card.state != OK:
        return f"does not work ({card.state.replace('_', ' ')}). `gpugate list --detect` says more."
    owners = sorted({process.account or "a container of the machine's Docker" for process in card.load.outsiders})
    return f"is in use outside the gate, by {', '.join(owners)}. `gpugate top` shows it." if owners else None
