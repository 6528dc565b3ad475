"""The work that a new driver and a reboot would end."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from ..._common.errors import GpugateError
from ..._common.patience import within
from ..._enforcement.containers import all_containers, find_holders, stored_container
from ..._enforcement.live_devices import read_live_devices
from ..._grants.holders import Holder
from ..._hardware.detect.machine import DRIVER_TIMEOUT, read_machine
from ..._hardware.load.reading import take_reading
from ..._system.host_config import HostConfig
from ..._system.reload_guard import endangered_containers


@dataclass(frozen=True)
class Jobs:
    containers: list[Holder]
    # What uses a card from outside the gate. gpugate never signals it.
    outsiders: list[str]

    @property
    def names(self) -> list[str]:
        return [*(f"container {each.container} of repo {each.repo}" for each in self.containers), *self.outsiders]


def find_jobs(config: HostConfig) -> Jobs:
    return Jobs(find_containers(config), _outsiders())


def find_containers(config: HostConfig) -> list[Holder]:
    """One with no card counts too, unless a restart policy brings it back."""
    holders = {holder.id: holder for holder in find_holders(read_live_devices(), config)}
    for repo in config.repos:
        for container in all_containers(repo):
            if not stored_container(repo, container.id, config).has_restart_policy:
                holders.setdefault(container.id, container)
    return list(holders.values())


def _outsiders() -> list[str]:
    found = []
    # A driver that hangs is a reason for a new one, and runs nobody's work.
    with contextlib.suppress(GpugateError):
        reading = within(DRIVER_TIMEOUT, "The driver", lambda: take_reading(read_machine()))
        found = [
            f"process {process.pid} of {process.account or 'a container'}, outside the gate"
            for load in reading.loads.values()
            for process in load.outsiders
        ]
    found += [f"container {name} of the machine's own Docker" for name in endangered_containers()]
    return list(dict.fromkeys(found))
