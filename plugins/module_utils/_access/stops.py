"""Stopping a container: on record first, then one signal, its grace period and SIGKILL, whatever its engine does.

It lives in /run, so a full disk neither puts a stop off nor loses it: the audit log gets each entry once it can. It
also tells one process of another's stop, since a second signal can kill a job that is saving its work.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from .._base import paths
from .._base.codec import read_document
from .._base.errors import GpugateError
from .._base.files import to_json, write_atomically
from .._cards.live import LiveDevices
from .._declare.stored import HostConfig, read_host_config
from .._system import cgroups, systemd, unit_names
from .._system.engine.api import EngineTimeoutError, ask
from .._system.engine.files import StoredContainer, read_container
from .audit import stop_entry
from .holders import Holder
from .ledger import Ledger

_FORMAT = 1
# Far more than can be under way at once.
_LOGGED_TO_KEEP = 1000


@dataclass(frozen=True)
class Stop:
    holder: Holder
    reason: str
    grace_seconds: int
    # How long an earlier stop of the same container may still take.
    pending_seconds: float = 0


@dataclass(frozen=True)
class _Note:
    start: str
    # By the clock that counts from the boot.
    deadline: float
    # The entry for the audit log, until it is there.
    entry: Mapping[str, Any] | None


@dataclass(frozen=True)
class StopRecord:
    """Its caller holds the ledger's lock."""

    path: Path
    ledger: Ledger

    def note(self, stops: Sequence[Stop], account: str, now: datetime, uptime: float) -> list[Stop]:
        """Put the stops on record, each once, and return them with what remains of any earlier attempt."""
        notes = {note.start: note for note in self._read()}
        noted = []
        for stop in stops:
            start, deadline = f"{stop.holder.id}@{stop.holder.start}", uptime + stop.grace_seconds
            earlier = notes.get(start)
            pending = max(0.0, earlier.deadline - uptime) if earlier else 0.0
            if earlier is None:
                notes[start] = _Note(start, deadline, stop_entry(stop.holder.to_record(), stop.reason, account, now))
            elif not pending:
                notes[start] = replace(earlier, deadline=deadline)
            noted.append(replace(stop, pending_seconds=pending))
        self._write(list(notes.values()))
        return noted

    def log(self) -> None:
        """Give the audit log the entries that it lacks."""
        notes = self._read()
        if entries := [dict(note.entry) for note in notes if note.entry]:
            self.ledger.add(entries)
            self._write([replace(note, entry=None) for note in notes[-_LOGGED_TO_KEEP:]])

    def _read(self) -> list[_Note]:
        try:
            return [_Note(**note) for note in (read_document(self.path, _FORMAT, "") or {"stops": []})["stops"]]
        except (GpugateError, KeyError, TypeError):
            # Damage here must not put off every stop until the next boot.
            return []

    def _write(self, notes: Sequence[_Note]) -> None:
        write_atomically(self.path, to_json({"format": _FORMAT, "stops": list(map(asdict, notes))}), 0o600)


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
        processes = cgroups.processes(self._holder.repo, unit_names.scope(stored.id)) if self._is_running() else []
        for pid in [stored.pid] if stored.pid in processes else processes:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, stored.stop_signal)
        # A paused container would never see it.
        with contextlib.suppress(OSError):
            if processes:
                (cgroups.container_cgroup(self._holder.repo, stored.id) / "cgroup.freeze").write_text("0")

    def kill(self) -> None:
        # systemd goes on until it finds no new process, so forking is no escape.
        if self._is_running():
            systemd.systemctl("kill", "--signal=SIGKILL", "--", unit_names.scope(self._holder.id), check=False)

    def ends_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._is_running():
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.05)
        return True

    def _is_running(self) -> bool:
        return cgroups.container_start(self._holder.repo, self._holder.id) == self._holder.start

    def _ask(self, method: str, action: str, timeout: float) -> object:
        return ask(paths.engine_socket(self._holder.repo), method, f"/containers/{self._holder.id}/{action}", timeout)


# What a killed container takes to go, freeing its card's memory included.
KILL_SECONDS = 12


def stop_container(container: Container, stop: Stop) -> bool:
    """Return whether it has ended."""
    if container.ends_within(stop.pending_seconds and stop.pending_seconds + KILL_SECONDS):
        return True
    # Through the engine where possible, so that no restart policy applies. A slow `docker cp` is enough to block it.
    if container.engine_answers():
        try:
            if container.ask_engine_to_stop(stop.grace_seconds, stop.grace_seconds + KILL_SECONDS):
                return container.ends_within(KILL_SECONDS) or _kill(container)
        except TimeoutError:
            return _kill(container)
    container.send_stop_signal()
    has_ended = container.ends_within(stop.grace_seconds) or _kill(container)
    container.cancel_restart()
    return has_ended


def _kill(container: Container) -> bool:
    container.kill()
    return container.ends_within(KILL_SECONDS)
