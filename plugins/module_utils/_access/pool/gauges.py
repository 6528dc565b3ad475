"""What the cards themselves show the pool."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from ..._base.errors import GpugateError
from ..._cards.catalog import Device
from ..._cards.gpu import WORKING
from ..._cards.sample import SPARE_MIB, CardSample, Sample, fresh_sample
from ..._cards.staleness import misfits
from ..._system.cgroups import container_start
from .claims import Claim
from .decision import Readings
from .offer import Pool, Traits

_FRESH_SECONDS, _SAMPLE_SECONDS = 3.0, 5.0


class Gauges:
    def __init__(self, latest_sample: Callable[[], Sample | None]) -> None:
        self._latest_sample = latest_sample

    def read(self, pool: Pool, claims: Collection[Claim]) -> Readings:
        """Read the latest sample. One that is stale shows nothing."""
        sample = self._latest_sample()
        return _readings(pool, claims, sample) if sample and not sample.is_stale() else Readings(is_fresh=False)

    def shows_ended_job(self, running: Collection[str]) -> bool:
        """Such a sample cannot tell whether that job's memory has been given back."""
        sample = self._latest_sample()
        return bool(sample and any(container not in running for _repo, container in _large_jobs(sample)))

    def with_misfits(self, readings: Readings, pool: Pool, specs: Mapping[str, Device]) -> Readings:
        """A job that started on a stale spec would run on with no card, or with the wrong one."""
        reasons = ((name, self.misfit(specs[name])) for name in pool.offered if name in specs)
        stale = {name: f"has a stale spec: {why}." for name, why in reasons if why}
        return replace(readings, unusable={**stale, **readings.unusable})

    # The rest is what a fake replaces.

    def take_sample(self) -> None:
        with contextlib.suppress(GpugateError):
            fresh_sample(_SAMPLE_SECONDS, _will_do)

    def misfit(self, device: Device) -> str | None:
        return next(misfits(device), None)


def _large_jobs(sample: Sample) -> list[tuple[str, str]]:
    processes = (each for card in sample.cards for each in card.load.processes or ())
    return [
        (each.repo, each.container_id or "") for each in processes if each.repo and (each.memory_mib or 0) > SPARE_MIB
    ]


def _will_do(sample: Sample) -> bool:
    """A job's end prompts a sample too. To wait for the one after that would take the drivers' rest."""
    return 0 <= sample.age_seconds() <= _FRESH_SECONDS and all(container_start(*job) for job in _large_jobs(sample))


def _readings(pool: Pool, claims: Collection[Claim], sample: Sample) -> Readings:
    seen = [
        (device, name, card) for device, each in pool.offered.items() for name in each if (card := sample.card(name))
    ]
    cards = {device: card for device, _name, card in seen}
    parts, memory = {claim.id: claim.wish.part_mib for claim in claims if claim.wish.part_mib}, Counter[str]()
    for process in (each for card in cards.values() for each in card.load.processes or ()):
        if process.container_id in parts:
            memory[process.container_id] += process.memory_mib or 0
    return Readings(
        unusable={device: why for device, card in cards.items() if (why := card.why_not_free())},
        idle_cards=frozenset(name for _device, name, card in seen if card.is_idle and pool.terms.idle_seconds),
        traits={device: _traits(card, cards) for device, card in cards.items() if card.state in WORKING},
        memory_mib={container_id: used for container_id, used in memory.items() if used > parts[container_id]},
        is_fresh=sample.age_seconds() <= _FRESH_SECONDS,
    )


def _traits(card: CardSample, others: Mapping[str, CardSample]) -> Traits:
    links = {device: card.nvlinks[other.id] for device, other in others.items() if other.id in card.nvlinks}
    return Traits(card.name, card.memory_mib, card.compute_capability, card.cap_uuid, links)
