"""The repos' running containers, by way of the kernel and of files, which answer even when an engine hangs."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from .._base import paths
from .._base.errors import GpugateError
from .._cards.live import LiveDevices
from .._declare.stored import HostConfig, read_host_config
from .._system import cgroups
from .._system.engine.api import EngineTimeoutError, ask
from .._system.engine.files import StoredContainer, read_container
from .._system.engine.process import device_numbers
from .holders import Holder

_ANSWER_SECONDS = 3

# Gives the cgroups of a repo's running containers, by their ids.
FindCgroups = Callable[[str], Mapping[str, Path]]


def find_holders(live: LiveDevices, config: HostConfig | None = None) -> list[Holder]:
    holders = []
    for repo in cgroups.active_repos():
        running = cgroups.containers(repo)
        ways_in = (cgroups.holder_cgroup(repo), cgroups.engine_cgroup(repo)) if running else ()
        pids = [pid for cgroup in ways_in for pid in cgroups.processes(cgroup)]
        for container_id, start in running.items():
            numbers = device_numbers(pids, container_id)
            if numbers is None and cgroups.container_start(repo, container_id) == start:
                # Its record has gone with the daemon's processes, so its names must stand for its nodes.
                names = stored_container(repo, container_id, config).cdi_names
                numbers = frozenset(number for name in names for number in live.numbers_of(name))
            if numbers and (cards := live.cards_behind(numbers)):
                stored = stored_container(repo, container_id, config)
                holders.append(Holder(repo, stored.name, container_id, stored.cdi_names, cards, numbers, start))
    return sorted(holders, key=lambda holder: (holder.repo, holder.container))


def all_containers(repo: str, find: FindCgroups = cgroups.container_cgroups) -> list[Holder]:
    """Return the repo's running containers, with a card or without."""
    starts = {each: start for each, cgroup in find(repo).items() if (start := cgroups.start_of(cgroup))}
    stored = {start: stored_container(repo, each) for each, start in starts.items()}
    return [Holder(repo, each.name, each.id, each.cdi_names, start=start) for start, each in stored.items()]


def stored_container(repo: str, container_id: str, config: HostConfig | None = None) -> StoredContainer:
    try:
        config = config or read_host_config()
    except GpugateError:
        # Damaged settings must not stand in the way of a revocation.
        config = HostConfig()
    return read_container(config.engine_data(repo), container_id)


class Container:
    """One start of one container."""

    def __init__(self, holder: Holder, cgroup: Path | None = None) -> None:
        self._holder, self._cgroup = holder, cgroup or cgroups.container_cgroup(holder.repo, holder.id)

    def engine_answers(self) -> bool:
        try:
            return bool(self._ask("GET", "json", _ANSWER_SECONDS))
        except GpugateError:
            return False

    def ask_engine_to_stop(self, grace_seconds: int, timeout: float) -> bool:
        """Return whether the engine did as asked. Raise TimeoutError where it took the request and fell silent."""
        try:
            self._ask("POST", f"stop?t={grace_seconds}", timeout)
        except EngineTimeoutError as error:
            raise TimeoutError from error
        except GpugateError:
            return False
        return True

    def cancel_restart(self) -> None:
        """The engine keeps the request though nobody waits for the answer, and acts on it once it can."""
        with contextlib.suppress(GpugateError):
            self._ask("POST", "stop?t=0", 1)

    def send_stop_signal(self) -> None:
        stored = stored_container(self._holder.repo, self._holder.id)
        processes = cgroups.processes(self._cgroup) if self.is_running() else []
        for pid in [stored.pid] if stored.pid in processes else processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, stored.stop_signal)
        # A paused container would never see it.
        with contextlib.suppress(OSError):
            if processes:
                (self._cgroup / "cgroup.freeze").write_text("0")

    def kill(self) -> None:
        if self.is_running():
            cgroups.kill(self._cgroup)

    def ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.is_running():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.05)
        return True

    def is_running(self) -> bool:
        return cgroups.start_of(self._cgroup) == self._holder.start

    def _ask(self, method: str, action: str, timeout: float) -> object:
        return ask(paths.engine_socket(self._holder.repo), method, f"/containers/{self._holder.id}/{action}", timeout)
