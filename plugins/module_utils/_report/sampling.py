"""Joining what the drivers say with who holds the cards, into the sample that is published."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from .._access.holders import Holder
from .._cards.catalog import CardMap, overlap
from .._cards.gpu import Gpu
from .._cards.load import Reading, card_id
from .._cards.sample import CardSample, Job, Load, Process
from .cards import names_of


def sample_cards(
    reading: Reading, holders: Sequence[Holder] | None, accounts: Mapping[str, str | None], card_map: CardMap | None
) -> tuple[CardSample, ...]:
    """`accounts` says who started each container, by its id. With no `holders`, who holds the cards is unknown."""
    names = {holder.id: holder.container for holder in holders or ()}

    def named(process: Process) -> Process:
        if not (process.repo and process.container_id):
            return process
        container = names.get(process.container_id, process.container)
        return replace(process, container=container, account=accounts.get(process.container_id))

    def sample(gpu: Gpu) -> CardSample:
        known_as = tuple(sorted(names_of(asdict(gpu), card_map)))
        load = reading.loads.get(card_id(gpu), Load())
        jobs = tuple(
            Job(holder.repo, holder.container, holder.id, accounts.get(holder.id), tuple(parts))
            for holder in holders or ()
            if (parts := overlap(holder.cards, known_as))
        )
        return CardSample(
            id=card_id(gpu),
            name=gpu.name,
            state=gpu.state,
            known_as=known_as,
            device=_own_name(known_as, card_map) if card_map else None,
            memory_mib=gpu.memory_mib,
            mig_instances=len(gpu.mig_instances),
            load=replace(load, processes=load.processes and tuple(map(named, load.processes))),
            jobs=None if holders is None else jobs,
            faults=gpu.faults,
        )

    return tuple(map(sample, reading.gpus))


def _own_name(known_as: Sequence[str], card_map: CardMap) -> str | None:
    """Members know a card by the name that they give to `--device`."""
    names = [
        name
        for name in card_map.names
        if not name.endswith("=all") and all(card in known_as for card in card_map.of_name(name))
    ]
    return min(names, key=lambda name: (len(name), name), default=None)
