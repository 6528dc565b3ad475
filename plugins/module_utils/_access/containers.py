"""The repos' running containers, by way of systemd and the kernel, which answer even when an engine hangs."""

from __future__ import annotations

import contextlib
import os
import time

from .._base import paths
from .._base.errors import GpugateError
from .._cards.live import LiveDevices
from .._declare.stored import HostConfig, read_host_config
from .._system import cgroups, systemd, unit_names
from .._system.engine.api import EngineTimeoutError, ask
from .._system.engine.files import StoredContainer, read_container
from .holders import Holder

# The runtime gives every container these, whatever a spec says: null, zero, full, random, the terminals and tun.
_ALWAYS_ALLOWED = {f"/dev/char/{n}" for n in ("1:3", "1:5", "1:7", "1:8", "1:9", "5:0", "5:1", "5:2", "10:200")}
_ANSWER_SECONDS = 3


def find_holders(live: LiveDevices, config: HostConfig | None = None) -> list[Holder]:
    """A container's scope knows which nodes its names meant when it started."""
    holders = []
    for unit, properties in systemd.show(["docker-*.scope"], "Slice", "DeviceAllow").items():
        repo, container_id = unit_names.repo_of_slice(properties["Slice"][0]), unit_names.container_of_scope(unit)
        numbers = frozenset(rule.split()[0] for rule in properties.get("DeviceAllow", []) if rule) - _ALWAYS_ALLOWED
        if repo and (cards := live.cards_behind(numbers)) and (start := cgroups.container_start(repo, container_id)):
            stored = stored_container(repo, container_id, config)
            holders.append(Holder(repo, stored.name, container_id, stored.cdi_names, cards, numbers, start))
    return sorted(holders, key=lambda holder: (holder.repo, holder.container))


def all_containers(repo: str) -> list[Holder]:
    """Return the repo's running containers, with a card or without. This needs no bus."""
    stored = {start: stored_container(repo, each) for each, start in cgroups.containers(repo).items()}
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

    def __init__(self, holder: Holder) -> None:
        self._holder = holder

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
        processes = cgroups.processes(self._holder.repo, unit_names.scope(stored.id)) if self.is_running() else []
        for pid in [stored.pid] if stored.pid in processes else processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, stored.stop_signal)
        # A paused container would never see it.
        with contextlib.suppress(OSError):
            if processes:
                (cgroups.container_cgroup(self._holder.repo, stored.id) / "cgroup.freeze").write_text("0")

    def kill(self) -> None:
        # systemd goes on until it finds no new process, so forking is no escape.
        if self.is_running():
            systemd.systemctl("kill", "--signal=SIGKILL", "--", unit_names.scope(self._holder.id), check=False)

    def ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.is_running():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.05)
        return True

    def is_running(self) -> bool:
        return cgroups.container_start(self._holder.repo, self._holder.id) == self._holder.start

    def _ask(self, method: str, action: str, timeout: float) -> object:
        return ask(paths.engine_socket(self._holder.repo), method, f"/containers/{self._holder.id}/{action}", timeout)
