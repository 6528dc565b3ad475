"""All that keeping the pool asks of the repos. One can take any time to answer, so no lock is held meanwhile."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any, Protocol

from ..._base import paths
from ..._base.errors import GpugateError
from ..._cards.catalog import Device, alias_spec
from ..._cards.memory_cap import with_cap
from ..._declare.stored import read_host_config
from ..._system import cgroups
from ..._system.engine.api import EngineRefusalError, ask
from ..._system.engine.failures import blames_the_container
from ..._system.engine.files import StoredContainer, containers_folder, read_container, read_containers
from ..._system.engine.specs import OwnSpecs
from ..revival import failed_on_its_card
from .claims import ENDED, STARTING, Claim
from .life import Report, Result, Seen, Sight

# The first request starts a daemon, and a restart waits for as long as the container's stop may take.
_ANSWER_SECONDS, _START_SECONDS = 60, 900
_STORED_SECONDS = 5.0
_LONGEST_ERROR = 500


class Ports(Protocol):
    """The keeper of the shared ports."""

    def obstacle(self, repo: str, container: str, /) -> str | None: ...
    def claim(self, repo: str, container: str, /) -> None: ...
    def end_start(self, repo: str, container: str, /) -> None: ...


class Engines:
    def __init__(self, ports: Ports, member_uids: Callable[[str], Collection[int]]) -> None:
        self._ports, self._member_uids = ports, member_uids
        self._stored: dict[str, tuple[float, Sequence[StoredContainer]]] = {}

    def sights(self, claims: Sequence[Claim]) -> dict[str, Sight]:
        """Look at those that hold cards. Of the others, who may be many, only tell which have gone."""
        existing, sights = {repo: self.existing(repo) for repo in {claim.repo for claim in claims}}, {}
        for claim in claims:
            is_gone = (ids := existing[claim.repo]) is not None and claim.id not in ids
            if claim.holds:
                sights[claim.id] = self._sight(claim, is_gone)
            elif is_gone:
                sights[claim.id] = Sight(Seen.GONE)
        return sights

    def members(self, claims: Sequence[Claim]) -> dict[str, Collection[int]]:
        """A repo whose members cannot be read is left out, so that damage takes nobody out of the queue."""
        known = {}
        for repo in {claim.repo for claim in claims}:
            with contextlib.suppress(GpugateError, OSError):
                known[repo] = self._member_uids(repo)
        return known

    def check(self, entries: Sequence[Claim], starting: Sequence[Claim]) -> dict[str, str]:
        """Say what keeps each of a repo's entries from starting, up to the first that nothing does.

        Raise GpugateError where the repo does not answer.
        """
        found, taken = {}, self.taken_ports(entries[0].repo, starting)
        for entry in entries:
            found[entry.id] = _as_line(self.port_obstacle(entry, taken) or self.refusal(entry) or "")
            if not found[entry.id]:
                break
        return found

    def services(self, repo: str) -> set[str]:
        """Return the names of the repo's containers that a restart policy keeps running, or would."""
        jobs = (job for job in self.all_stored(repo) if job.has_restart_policy)
        return {name for job in jobs if job.is_running or failed_on_its_card(job) for name in job.cdi_names}

    def taken_ports(self, repo: str, starting: Sequence[Claim]) -> dict[tuple[int, str], StoredContainer]:
        ids = {*self.running(repo), *(claim.id for claim in starting if claim.repo == repo)}
        return {port: job for job in (self.stored(repo, each) for each in sorted(ids)) for port in job.ports}

    def port_obstacle(self, entry: Claim, taken: dict[tuple[int, str], StoredContainer]) -> str | None:
        ports = self.stored(entry.repo, entry.id).ports
        for port in (port for port in ports if port in taken and taken[port].id != entry.id):
            return f"its host port {port[0]}/{port[1]} is taken by container {taken[port].name}"
        return self._ports.obstacle(entry.repo, entry.id) if ports else None

    def _sight(self, claim: Claim, is_gone: bool) -> Sight:
        # The kernel first: the engine's file says "running" from before the processes end until after they start again.
        has_processes, job = self.has_processes(claim), self.stored(claim.repo, claim.id)
        if not has_processes and (is_gone or not job.started_at):
            return Sight(Seen.GONE if is_gone else Seen.UNKNOWN)
        seen, name = (
            Seen.RUNS if has_processes else _without_processes(job),
            job.name if job.started_at else claim.container,
        )
        return Sight(
            seen, job.started_at or claim.last_start, name, claim.state == STARTING and self.is_published(claim)
        )

    # The rest is what a fake replaces.

    def stored(self, repo: str, container_id: str) -> StoredContainer:
        return read_container(read_host_config().engine_data(repo), container_id)

    def all_stored(self, repo: str) -> Sequence[StoredContainer]:
        """A repo may have thousands, so the answer serves for some seconds."""
        read_at, jobs = self._stored.get(repo, (-_STORED_SECONDS, ()))
        if time.monotonic() >= read_at + _STORED_SECONDS:
            jobs = read_containers(read_host_config().engine_data(repo))
            self._stored[repo] = time.monotonic(), jobs
        return jobs

    def running(self, repo: str) -> Collection[str]:
        return cgroups.containers(repo)

    def has_processes(self, claim: Claim) -> bool:
        return cgroups.container_start(claim.repo, claim.id) is not None

    def existing(self, repo: str) -> Collection[str] | None:
        """Return None where that is unknown. A data root that is not mounted yet must not empty the queue."""
        config = read_host_config()
        if repo not in config.repos and paths.HOST_CONFIG.exists():
            return ()
        try:
            return set(os.listdir(containers_folder(config.engine_data(repo))))
        except OSError:
            return None

    def folders(self, claims: Sequence[Claim]) -> set[Path]:
        """Return those in which an engine writes when one of the containers ends or goes."""
        config = read_host_config()
        lists = {repo: containers_folder(config.engine_data(repo)) for repo in {claim.repo for claim in claims}}
        return {*lists.values(), *(lists[claim.repo] / claim.id for claim in claims if claim.holds)}

    def refusal(self, entry: Claim) -> str | None:
        """Have the repo's gate judge the start as it would a member's. It asks the daemon, so that answers too."""
        try:
            ask(
                paths.gate_socket(entry.repo),
                "POST",
                f"/gpugate/may-start/{entry.id}?uid={entry.uid or 0}",
                _ANSWER_SECONDS,
            )
        except EngineRefusalError as error:
            if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                raise GpugateError(error.words) from error
            return error.words.removeprefix("gpugate: ")
        return None

    def last_start(self, claim: Claim) -> str | None:
        """The engine answers only once a start that is under way is over. None means that the container has gone."""
        try:
            return str(_ask(claim, "GET", "/json")["State"]["StartedAt"])
        except EngineRefusalError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    @contextlib.contextmanager
    def ports_for(self, claim: Claim) -> Iterator[None]:
        """Hold the container's shared ports for its start, or raise."""
        has_ports = bool(self.stored(claim.repo, claim.id).ports)
        if has_ports:
            self._ports.claim(claim.repo, claim.id)
        try:
            yield
        finally:
            if has_ports:
                self._ports.end_start(claim.repo, claim.id)

    def start(self, claim: Claim) -> None:
        _ask(claim, "POST", "/start" if claim.restart is None else f"/restart?{claim.restart}", _START_SECONDS)

    def remove(self, claim: Claim) -> None:
        _ask(claim, "DELETE", "?v=1")

    def publish(self, claim: Claim, devices: Sequence[Device], cap_uuid: str | None) -> None:
        """Make the container's own name resolve to these devices."""
        specs = OwnSpecs.of(claim.repo)
        if specs is None:
            raise GpugateError(f"the daemon of repo {claim.repo} is not running")
        spec = alias_spec(claim.name, devices)
        specs.publish(claim.wish.token, with_cap(spec, claim.repo, cap_uuid, claim.wish.part_mib) if cap_uuid else spec)

    def is_published(self, claim: Claim) -> bool:
        specs = OwnSpecs.of(claim.repo)
        return specs is not None and claim.wish.token in specs.published()


@dataclass(frozen=True)
class Errand:
    """What the warden does to a container for its claim."""

    claim: Claim
    devices: Sequence[Device] = ()
    # Why the start is called off.
    obstacle: str | None = None
    # The card whose driver is to hold it to its part.
    cap_uuid: str | None = None

    def run(self, engines: Engines) -> Report:
        try:
            return self._remove(engines) if self.claim.state == ENDED else self._start(engines)
        except (GpugateError, OSError) as error:
            return self._report(Result.UNANSWERED, error)

    def _remove(self, engines: Engines) -> Report:
        engines.remove(self.claim)
        return self._report(Result.CANCELLED, "")

    def _start(self, engines: Engines) -> Report:
        # A warden that was killed may have asked already.
        may_be_under_way = engines.is_published(self.claim)
        if (may_be_under_way or not self.claim.has_yet_to_run) and self._has_started(engines):
            return self._report(Result.STARTED, "")
        if self.obstacle:
            return self._report(Result.CANCELLED, self.obstacle)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(engines.ports_for(self.claim))
                engines.publish(self.claim, self.devices, self.cap_uuid)
            except (GpugateError, OSError) as error:
                return self._report(Result.PUT_OFF, error)
            try:
                engines.start(self.claim)
            except EngineRefusalError as error:
                return self._report(Result.FAILED if blames_the_container(error.words) else Result.PUT_OFF, error.words)
        # An engine that has yet to notice the end of the last run does nothing, and calls that a success.
        return self._report(Result.STARTED if self._has_started(engines) else Result.UNANSWERED, "")

    def _has_started(self, engines: Engines) -> bool:
        return engines.last_start(self.claim) != self.claim.last_start

    def _report(self, result: Result, error: object) -> Report:
        return Report(self.claim.id, result, _as_line(error))


def _as_line(error: object) -> str:
    return " ".join(str(error).split()).rstrip(".")[:_LONGEST_ERROR]


def _without_processes(job: StoredContainer) -> Seen:
    if job.has_restart_policy and job.is_running:
        return Seen.RESTARTS
    is_down = failed_on_its_card(job) if job.error else job.is_to_restart
    return Seen.DOWN if job.has_restart_policy and is_down else Seen.STOPPED


def _ask(claim: Claim, method: str, action: str, seconds: float = _ANSWER_SECONDS) -> dict[str, Any]:
    return ask(paths.engine_socket(claim.repo), method, f"/containers/{claim.id}{action}", seconds) or {}
