"""Readings and samples of two cards, for the tests of the sampler and of all that it feeds."""

import time
from datetime import timedelta
from types import SimpleNamespace

from ansible_collections.gpugate.host.plugins.module_utils._cards.gpu import Gpu
from ansible_collections.gpugate.host.plugins.module_utils._cards.load import Reading
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import CardSample, Job, Load, Sample
from ansible_collections.gpugate.host.plugins.module_utils._report.meter import Meter

IDLE = Load(0, 0, 30, 60, ())


def reading(*loads):
    gpus = [Gpu("nvidia", "A100", "ok", f"GPU-{n}", f"0000:0{n}:00.0", memory_mib=81920) for n in range(len(loads))]
    return Reading(tuple(gpus), (), {gpu.pci_address: load for gpu, load in zip(gpus, loads)})


def job(repo, account, container="train", parts=("GPU-0",)):
    return Job(repo, container, f"id-{container}", account, parts)


def card(number, load=IDLE, *jobs, **changes):
    names = {"known_as": (f"GPU-{number}",), "device": f"nvidia.com/gpu={number}", "name": "NVIDIA A100"}
    fields = {"id": f"0000:0{number}:00.0", "state": "ok", "memory_mib": 81920, "load": load, "jobs": jobs}
    return CardSample(**{**names, **fields, **changes})


def sample(*cards, age=0):
    return Sample("2027-01-04T09:00:00Z", time.monotonic() - age, cards)


def record_use(cards, hours, end):
    """Let a meter watch the same sample for whole hours, up to `end`."""
    meter = Meter()
    for minute in range(60 * hours + 1):
        now = end - timedelta(hours=hours, minutes=-minute, seconds=1 if minute else 0)
        meter.count(cards, 60 * minute, now)
        if minute in (1, 60 * hours):
            meter.save(cards, 60 * minute, now)


def holdings(card_map):
    """Tests set `holders`, and `has_changed` for the next turn."""
    fake = SimpleNamespace(holders=[], accounts={}, card_map=card_map, folders=[], has_changed=False)

    def update(thoroughly):
        has_changed, fake.has_changed = fake.has_changed, False
        return has_changed

    fake.update = update
    return fake
