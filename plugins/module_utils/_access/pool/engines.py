"""All that keeping the pool asks of the repos' engines. An engine can take any time over it, so no lock is held."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from ..._base import paths
from ..._base.errors import GpugateError
from ..._base.files import aside_of, to_json
from ..._cards.catalog import Device, alias_spec
from ..._declare.stored import read_host_config
from ..._repos.network.leases import PortKeeper
from ..._system import cgroups
from ..._system.engine.api import EngineRefusalError, ask
from ..._system.engine.files import StoredContainer, read_container
from ..names import claim_specs_of
from ..revival import blames_the_card, failed_on_its_card
from .claims import ENDED, Claim
from .decision import Report, Result, Seen, Sight

# The first request starts a daemon, and a restart waits for as long as the container's stop may take.
_ANSWER_SECONDS, _START_SECONDS = 60, 900
_READ_SECONDS = 10


class Engines:
    def __init__(self, ports: PortKeeper) -> None:
        self._ports = ports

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

    def _sight(self, claim: Claim, is_gone: bool) -> Sight:
        # The kernel first: the engine's file says "running" from before the processes end until after they start again.
        has_processes, job = self.has_processes(claim), self.stored(claim.repo, claim.id)
        if not has_processes and (is_gone or not job.started_at):
            return Sight(Seen.GONE if is_gone else Seen.UNKNOWN)
        seen = Seen.RUNS if has_processes else _without_processes(job)
        return Sight(seen, job.started_at or claim.last_start, job.name if job.started_at else claim.container)

    # The rest is what a fake replaces.

    def stored(self, repo: str, container_id: str) -> StoredContainer:
        return read_container(read_host_config().engine_data(repo), container_id)

    def has_processes(self, claim: Claim) -> bool:
        return cgroups.container_start(claim.repo, claim.id) is not None

    def existing(self, repo: str) -> Collection[str] | None:
        """Return None where that is unknown. A data root that is not mounted yet must not empty the queue."""
        config = read_host_config()
        if repo not in config.repos and paths.HOST_CONFIG.exists():
            return ()
        try:
            return set(os.listdir(config.engine_data(repo) / "containers"))
        except OSError:
            return None

    def folders(self, claims: Sequence[Claim]) -> set[Path]:
        """Return those in which an engine writes when one of the containers ends or goes."""
        config = read_host_config()
        lists = {repo: config.engine_data(repo) / "containers" for repo in {claim.repo for claim in claims}}
        return {*lists.values(), *(lists[claim.repo] / claim.id for claim in claims if claim.holds)}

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

    def publish(self, claim: Claim, devices: Sequence[Device]) -> None:
        """Make the container's own name resolve, and return once its engine knows."""
        folder = claim_specs_of(claim.repo)
        if folder is None or not folder.is_dir():
            raise GpugateError(
                f"the daemon of repo {claim.repo} started before the pool. Ask the operator to run site.yml"
            )
        spec = folder / f"{claim.wish.token}.json"
        aside_of(spec).write_text(to_json(alias_spec(claim.name, devices)))
        # An engine reads specs in its own time, and resolves no name while it does. Reading sets this again.
        os.utime(aside_of(spec), (0, time.time()))
        os.replace(aside_of(spec), spec)
        deadline = time.monotonic() + _READ_SECONDS
        while not spec.stat().st_atime:
            if time.monotonic() > deadline:
                raise GpugateError(f"the daemon of repo {claim.repo} does not notice new CDI specs. See its journal")
            time.sleep(0.001)

    def is_published(self, claim: Claim) -> bool:
        folder = claim_specs_of(claim.repo)
        return folder is not None and (folder / f"{claim.wish.token}.json").exists()

    def withdraw(self, repos: Iterable[str], keep: Collection[Claim]) -> None:
        """Leave only these claims' names to resolve."""
        kept = {claim.wish.token for claim in keep}
        for folder in filter(None, map(claim_specs_of, repos)):
            for spec in folder.glob("*.json"):
                if spec.stem not in kept:
                    with contextlib.suppress(FileNotFoundError):
                        spec.unlink()


def _without_processes(job: StoredContainer) -> Seen:
    if job.has_restart_policy and job.is_running:
        return Seen.RESTARTS
    is_down = failed_on_its_card(job) if job.error else job.is_to_restart
    return Seen.DOWN if job.has_restart_policy and is_down else Seen.STOPPED


def _ask(claim: Claim, method: str, action: str, seconds: float = _ANSWER_SECONDS) -> dict[str, dict[str, object]]:
    return ask(paths.engine_socket(claim.repo), method, f"/containers/{claim.id}{action}", seconds) or {}


_LONGEST_ERROR = 500
_PORT_TAKEN = "port is already allocated"


@dataclass(frozen=True)
class Errand:
    claim: Claim
    devices: Sequence[Device] = ()
    # Why the start is called off, and why it is only put off.
    obstacle: str | None = None
    hindrance: str | None = None

    def run(self, engines: Engines) -> Report:
        try:
            return self._remove(engines) if self.claim.state == ENDED else self._start(engines)
        except (GpugateError, OSError) as error:
            return self._report(Result.UNANSWERED, error)

    def _remove(self, engines: Engines) -> Report:
        engines.remove(self.claim)
        return self._report(Result.CANCELLED, "")

    def _start(self, engines: Engines) -> Report:
        try:
            # A warden that was killed may have asked already.
            if self._has_started(engines):
                return self._report(Result.STARTED, "")
        except GpugateError as error:
            if self.obstacle or engines.is_published(self.claim):
                raise
            # No start can be under way, so one repo's broken daemon keeps no card from the others.
            return self._report(Result.PUT_OFF, error)
        if self.obstacle:
            return self._report(Result.CANCELLED, self.obstacle)
        if self.hindrance:
            return self._report(Result.PUT_OFF, self.hindrance)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(engines.ports_for(self.claim))
                engines.publish(self.claim, self.devices)
            except (GpugateError, OSError) as error:
                return self._report(Result.PUT_OFF, error)
            try:
                engines.start(self.claim)
            except EngineRefusalError as error:
                may_pass = blames_the_card(error.words) or _PORT_TAKEN in error.words
                return self._report(Result.PUT_OFF if may_pass else Result.FAILED, error.words)
        # An engine that has yet to notice the end of the last run does nothing, and calls that a success.
        return self._report(Result.STARTED if self._has_started(engines) else Result.UNANSWERED, "")

    def _has_started(self, engines: Engines) -> bool:
        return engines.last_start(self.claim) != self.claim.last_start

    def _report(self, result: Result, error: object) -> Report:
        return Report(self.claim.id, result, " ".join(str(error).split()).rstrip(".")[:_LONGEST_ERROR])
