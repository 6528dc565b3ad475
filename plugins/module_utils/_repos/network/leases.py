"""Lending the shared ports, first come first served, and choosing a port for a container that names none.

A lease lasts as long as a container that publishes the port runs, is starting, or is about to be restarted by its
policy. Nobody has to give one back, so none can leak.
"""

from __future__ import annotations

import contextlib
import re
import socket
import threading
import time
from collections.abc import Sequence
from functools import partial

from ..._base import paths
from ..._base.changes import Changes
from ..._base.commands import NoAnswerError, within
from ..._base.duty import Again, Bell
from ..._base.errors import GpugateError
from ..._base.ports import Range, covers
from ..._base.text import excerpt
from ..._declare.stored import HostConfig, read_host_config
from ..._gate.policy.refusal import MOST_SHARED_PORTS
from ..._system import cgroups
from ..._system.engine.files import StoredContainer, read_container, read_containers
from ..._system.view import view_pid
from .align import publish_leases
from .ports import PROTOCOLS, Leases, Port, PortChoice, leases_file, listening_ports, read_leases

# For a gate that dies before it can say how a start ended.
_START_SECONDS = 120.0
# Until the container for which a port was chosen is in the engine's files.
_CREATE_SECONDS = 30.0
# For another repo's files, before its lease is taken to stand.
_HOLDER_SECONDS = 1.0
_BUSY_SECONDS, _REST_SECONDS = 1.0, 300.0
_CURE = "Publish another host port, or leave the host port out to be given one."


class _Publishers:
    """One repo's containers that have a right to ports. Reading them can block, and holds up that repo alone."""

    def __init__(self, repo: str) -> None:
        self.repo = repo
        self.lock = threading.Lock()
        # By id, the longest known first, or None before the first look. It is replaced whole, so readers need no lock.
        self.known: dict[str, StoredContainer] | None = None
        # Some have no processes, so the kernel will not tell when their right ends.
        self.is_in_flux = False
        self.starting: dict[str, float] = {}
        # Tells the repo's duty of a start, which may never come to a container.
        self.bell = Bell()

    def look(self, config: HostConfig) -> None:
        """Each container is read only once."""
        data = config.engine_data(self.repo)

        def comes_back(each: StoredContainer) -> bool:
            # To the engine, one that waits for its restart, or that ran when the machine went down, is running.
            return bool(each.ports) and each.has_restart_policy and read_container(data, each.id).is_running

        with self.lock:
            before = {each.id: each for each in read_containers(data)} if self.known is None else self.known
            self.starting = {each: until for each, until in self.starting.items() if until > time.monotonic()}
            running = cgroups.containers(self.repo)
            live = dict.fromkeys([*running, *self.starting])
            known = {each.id: each for each in before.values() if each.id in live or comes_back(each)}
            known.update({each: read_container(data, each) for each in live if each not in known})
            self.known, self.is_in_flux = known, not known.keys() <= set(running)


class PortKeeper:
    def __init__(self) -> None:
        # All repos share it, so no repo's files are read under it.
        self._lock = threading.Lock()
        self._leases = read_leases()
        self._published = dict(self._leases)
        self._reservations: dict[Port, socket.socket] = {}
        self._publishers: dict[str, _Publishers] = {}
        self._chosen: dict[int, float] = {}

    def follow_declaration(self, _changes: Changes) -> Again:
        """The duty for the whole host."""
        self._settle()
        return Again(_REST_SECONDS, files=[paths.HOST_CONFIG, leases_file()], settle_seconds=1)

    def follow_containers(self, repo: str, changes: Changes) -> Again:
        """The duty for one repo."""
        config, publishers = read_host_config(), self._of(repo)
        if not (config.shared_ports and repo in config.repos):
            publishers.known = None
            return Again(_REST_SECONDS, files=[paths.HOST_CONFIG])
        publishers.bell.clear()
        publishers.look(config)
        for container, why in self._settle().get(repo, ()):
            changes.warnings.append(f"Container {container.name} of repo {repo} runs without a port: {why}")
        seconds = _BUSY_SECONDS if changes.warnings or publishers.is_in_flux else _REST_SECONDS
        return Again(seconds, [cgroups.jobs_cgroup(repo)], [paths.HOST_CONFIG], [publishers.bell], settle_seconds=0.5)

    def obstacle(self, repo: str, container_id: str) -> str | None:
        """Say why the container could not have its host ports now. This lends nothing and asks no engine."""
        config = read_host_config()
        if repo not in config.repos:
            return None
        container = read_container(config.engine_data(repo), container_id)
        if not container.ports:
            return None
        if rival := self._rival(repo, container, config):
            return rival
        wanted = _shared_ports(container, repo, config)
        with self._lock:
            leases = dict(self._leases)
            for port in wanted:
                if why := _refusal(port, repo, leases, config) or self._try_reserving(port, keep=False):
                    return why
                leases[port] = repo
        return None

    def claim(self, repo: str, container: str) -> None:
        """Get a container's ports for a start, or none of them."""
        if not re.fullmatch(r"[0-9a-f]+", container):
            raise GpugateError("that is no container's id.")
        config, publishers = read_host_config(), self._of(repo)
        if not (config.shared_ports and repo in config.repos):
            return
        with publishers.lock:
            publishers.starting[container] = time.monotonic() + _START_SECONDS
        publishers.bell.ring()
        publishers.look(config)
        self._look_at_holders((publishers.known or {}).get(container), repo, config)
        if reasons := [why for each, why in self._settle().get(repo, ()) if each.id == container]:
            self.end_start(repo, container)
            raise GpugateError(f"{' '.join(reasons[:5])} {_CURE}")

    def end_start(self, repo: str, container: str) -> None:
        config, publishers = read_host_config(), self._of(repo)
        with publishers.lock:
            publishers.starting.pop(container, None)
        if config.shared_ports and repo in config.repos:
            publishers.look(config)
            self._settle()

    def choose(self, repo: str, limits: Sequence[Range], named: Sequence[int]) -> list[str]:
        """Return a host port within each of `limits`. `named` are those that the container has besides."""
        config, pid = read_host_config(), view_pid(repo)
        stored = {number for each in read_containers(config.engine_data(repo)) for number, _protocol in each.ports}
        busy = {*named, *(listening_ports(pid) if pid else ())}
        on_host = listening_ports() if config.shared_ports else set()
        with self._lock:
            now = time.monotonic()
            self._chosen = {number: until for number, until in self._chosen.items() if until > now}
            promised = {*busy, *stored, *on_host, *self._chosen, *(port.number for port in self._leases)}
            choice = PortChoice(config.repos[repo].ports, config.ports_to_share(), busy, promised)
            ports = [choice.take(limit) for limit in limits]
            self._chosen.update({int(port): now + _CREATE_SECONDS for port in ports if port.isdecimal()})
        return ports

    def _of(self, repo: str) -> _Publishers:
        return self._publishers.get(repo) or self._publishers.setdefault(repo, _Publishers(repo))

    def _rival(self, repo: str, container: StoredContainer, config: HostConfig) -> str | None:
        """Within a repo it is the engine that refuses, and only once the container has been given its card."""
        known = self._of(repo).known or {}
        for other_id in cgroups.containers(repo).keys() - {container.id}:
            other = known.get(other_id) or read_container(config.engine_data(repo), other_id)
            if both := sorted(set(container.ports) & set(other.ports)):
                return f"the host port {Port(*both[0])} is taken by the container {excerpt(other.name)}."
        return None

    def _look_at_holders(self, container: StoredContainer | None, repo: str, config: HostConfig) -> None:
        """A holder's container may have ended a moment ago."""
        holders = {self._leases.get(port) for port in _shared_ports(container, repo, config)} if container else set()
        for holder in (self._of(each) for each in config.repos if each in holders and each != repo):
            if holder.lock.acquire(timeout=_HOLDER_SECONDS):
                holder.lock.release()
                with contextlib.suppress(NoAnswerError):
                    within(_HOLDER_SECONDS, holder.repo, partial(holder.look, config))

    def _settle(self) -> dict[str, list[tuple[StoredContainer, str]]]:
        """Bring the leases in line with the containers. Return, by repo, those that lack a port, and why."""
        with self._lock:
            config = read_host_config()
            known = {repo: self._of(repo).known for repo in config.repos}
            wants = [
                (repo, container, port)
                for repo, containers in known.items()
                for container in (containers or {}).values()
                for port in _shared_ports(container, repo, config)
            ]
            # A repo whose containers have not been read yet keeps what it had.
            wanted = {(port, repo) for port, repo in self._leases.items() if known.get(repo, {}) is None}
            wanted.update((port, repo) for repo, _container, port in wants)
            to_share = config.ports_to_share() if self._leases else ()
            self._leases = {
                port: repo
                for port, repo in self._leases.items()
                if (port, repo) in wanted and covers(to_share, port.number)
            }
            for port in set(self._reservations) - set(self._leases):
                self._reservations.pop(port).close()
            obstacles: dict[str, list[tuple[StoredContainer, str]]] = {}
            for repo, container, port in wants:
                if why := self._lend(port, repo, config):
                    obstacles.setdefault(repo, []).append((container, why))
            if self._leases != self._published or (self._leases and not leases_file().exists()):
                publish_leases(self._leases)
                self._published = dict(self._leases)
            return obstacles

    def _lend(self, port: Port, repo: str, config: HostConfig) -> str | None:
        if why := _refusal(port, repo, self._leases, config):
            return why
        if why := self._try_reserving(port, keep=True):
            self._leases.pop(port, None)
            return why
        self._leases[port] = repo
        return None

    def _try_reserving(self, port: Port, keep: bool) -> str | None:
        if port not in self._reservations:
            try:
                self._reservations[port] = _reserve(port)
            except OSError as error:
                return f"the host port {port} is taken by a service on the host ({error.strerror})."
            if not keep:
                self._reservations.pop(port).close()
        return None


def _shared_ports(container: StoredContainer, repo: str, config: HostConfig) -> list[Port]:
    ports = (Port(*each) for each in container.ports if each[1] in PROTOCOLS)
    own = config.repos[repo].ports
    return [port for port in ports if covers(config.shared_ports, port.number) and not covers(own, port.number)]


def _refusal(port: Port, repo: str, leases: Leases, config: HostConfig) -> str | None:
    owners = (name for name, other in config.repos.items() if covers(other.ports, port.number))
    if (holder := leases.get(port) or next(owners, repo)) != repo:
        return f"the host port {port} is taken by repo {holder}."
    if port not in leases and list(leases.values()).count(repo) >= MOST_SHARED_PORTS:
        return f"repo {repo} may have {MOST_SHARED_PORTS} shared ports at once, and {port} is one too many."
    return None


def _reserve(port: Port) -> socket.socket:
    """Forwarding would take the traffic of a service that came later. This socket stops one, and accepts nothing."""
    is_tcp = port.protocol == "tcp"
    reservation = socket.socket(type=socket.SOCK_STREAM if is_tcp else socket.SOCK_DGRAM)
    try:
        # While it is set, the last connections of a service that has gone are no obstacle.
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, is_tcp)
        reservation.bind(("0.0.0.0", port.number))
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
    except OSError:
        reservation.close()
        raise
    return reservation
