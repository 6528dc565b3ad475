"""Which sample the pool waits for before it gives a card away."""

import pytest

from ansible_collections.gpugate.host.plugins.module_utils._access.pool import gauges
from ansible_collections.gpugate.host.plugins.module_utils._cards import sample as published
from ansible_collections.gpugate.host.plugins.module_utils._cards.sample import Load, Process
from support.load import card, sample


def with_job(container_id):
    return card(0, Load(0, 9000, processes=(Process(1, 9000, repo="alpha", container_id=container_id),)))


@pytest.mark.parametrize(
    ("under_way", "is_taken"),
    [([card(0)], True), ([with_job("running")], True), ([with_job("ended")], False)],
)
def test_a_sample_that_was_under_way_will_do_unless_it_shows_a_job_that_has_ended(monkeypatch, under_way, is_taken):
    coming = [sample(card(0), age=10), sample(*under_way, age=0.1), sample(card(0), age=-60)]
    monkeypatch.setattr(published, "request_sample", lambda: True)
    monkeypatch.setattr(published, "read_sample", lambda: coming.pop(0))
    monkeypatch.setattr(gauges, "container_start", lambda _repo, container: 7 if container == "running" else None)

    gauges.Gauges(lambda: None).take_sample()

    assert len(coming) == is_taken
