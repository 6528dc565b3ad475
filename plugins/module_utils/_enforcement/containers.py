"""Finding and stopping the containers that hold cards."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from .._common import paths
from .._common.errors import GpugateError
from .._grants.holders import Holder
from .._system import systemd, unit_names
from .._system.docker.api import ask
from .._system.docker.stored_containers import read_container
from .._system.host_config import HostConfig, read_host_config
from .live_devices import LiveDevices

_KILL_SECONDS = 12


def _container_scopes() -> Iterator[tuple[str, str, list[str]]]:
    """Yield the repo, the id and the device rules of each running container."""
    for unit, properties in systemd.show(["docker-*.scope"], "ActiveState", "Slice", "DeviceAllow").items():
        repo = unit_names.repo_of_slice(properties["Slice"][0])
        if repo and properties["ActiveState"][0] not in ("inactive", "failed"):
            yield repo, unit.removeprefix("docker-").removesuffix(".scope"), properties.get("DeviceAllow", [])


def find_holders(live: LiveDevices, config: HostConfig | None = None) -> list[Holder]:
    """Ask systemd, not the engine: it answers when the engine hangs, and knows what a name meant at the start."""
    config = config or read_host_config()
    holders = []
    for repo, container_id, rules in _container_scopes():
        allowed = {rule.split()[0] for rule in rules if rule}
        cards = live.card_map.of_nodes(node for node, number in live.numbers.items() if number in allowed)
        if cards:
            stored = read_container(config.engine_data(repo), container_id)
            holders.append(Holder(repo, stored.name, container_id, stored.cdi_names, cards))
    return sorted(holders, key=lambda holder: (holder.repo, holder.container))


def stop_holders(holders: Sequence[Holder], grace_seconds: int) -> list[Holder]:
    """Stop them all at once, through their engines so that no restart policy applies. Return those that remain."""
    if not holders:
        return []

    def stop(holder: Holder) -> None:
        # Whatever the engine answers, the scope tells whether the container has gone.
        with contextlib.suppress(GpugateError):
            target = f"/containers/{holder.id}/stop?t={grace_seconds}"
            ask(paths.engine_socket(holder.repo), "POST", target, timeout=grace_seconds + _KILL_SECONDS)

    with ThreadPoolExecutor(len(holders)) as pool:
        list(pool.map(stop, holders))
    deadline = time.monotonic() + 3
    while True:
        running = {container_id for _repo, container_id, _rules in _container_scopes()}
        remaining = [holder for holder in holders if holder.id in running]
        if not remaining or time.monotonic() > deadline:
            return remaining
        time.sleep(0.1)
