"""Lending the shared ports, first come first served, and choosing a port for a container that names none.

A lease lasts as long as a container that publishes the port runs, is starting, or is about to be restarted by its
policy. Nobody has to give one back, so none can leak.
"""

from __future__ import annotations

import logging
import re
import socket
import threading
import time
from collections.abc import Sequence

from ..._base.errors import GpugateError
from ..._base.ports import Range, covers
from ..._declare.stored import HostConfig, read_host_config
from ..._gate.policy.refusal import MOST_SHARED_PORTS
from ..._system import cgroups
from ..._system.engine.files import StoredContainer, read_container, read_containers
from ..._system.view import view_pid
from ..._warden.duty import LOOK_SECONDS, attempt
from .align import publish_leases
from .ports import PROTOCOLS, Port, PortChoice, listening_ports, read_leases

log = logging.getLogger(__name__)

# For a gate that dies before it can say how a start ended.
_START_SECONDS = 120.0
# Until the container for which a port was chosen is in the engine's files.
_CREATE_SECONDS = 30.0

# A repo, and a container's id
Key = tuple[str, str]


class PortKeeper:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._leases = read_leases()
        self._published = dict(self._leases)
        self._reservations: dict[Port, socket.socket] = {}
        self._followed: dict[Key, StoredContainer] | None = None
        self._starting: dict[Key, float] = {}
        self._chosen: dict[int, float] = {}
        self._said: list[str] = []

    def keep(self) -> None:
        while True:
            attempt(self.take_turn)
            time.sleep(LOOK_SECONDS)

    def take_turn(self) -> None:
        with self._lock:
            obstacles = self._settle(read_host_config())
            said, self._said = self._said, [f"{self._who(key)} runs without a port: {why}" for key, why in obstacles]
        for remark in self._said:
            if remark not in said:
                log.warning("%s", remark)

    def claim(self, repo: str, container: str) -> None:
        """Get a container's ports for a start, or none of them."""
        if not re.fullmatch(r"[0-9a-f]+", container):
            raise GpugateError("that is no container's id.")
        with self._lock:
            config = read_host_config()
            self._starting[repo, container] = time.monotonic() + _START_SECONDS
            if reasons := [why for key, why in self._settle(config) if key == (repo, container)]:
                del self._starting[repo, container]
                self._settle(config)
                raise GpugateError(
                    f"{' '.join(reasons[:5])} Publish another host port, or leave the host port out to be given one."
                )

    def end_start(self, repo: str, container: str) -> None:
        with self._lock:
            self._starting.pop((repo, container), None)
            self._settle(read_host_config())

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

    def _settle(self, config: HostConfig) -> list[tuple[Key, str]]:
        """Bring the leases in line with the containers. Return what each that lacks a port is kept from it by."""
        wants = [
            (key, port)
            for key, container in self._follow(config).items()
            for port in (Port(*each) for each in container.ports if each[1] in PROTOCOLS)
            if covers(config.shared_ports, port.number) and not covers(config.repos[key[0]].ports, port.number)
        ]
        to_share = config.ports_to_share()
        wanted = {(port, repo) for (repo, _id), port in wants if covers(to_share, port.number)}
        self._leases = {port: repo for port, repo in self._leases.items() if (port, repo) in wanted}
        for port in set(self._reservations) - set(self._leases):
            self._reservations.pop(port).close()
        obstacles = [(key, why) for key, port in wants if (why := self._lend(port, key[0], config))]
        if self._leases != self._published:
            publish_leases(self._leases)
            self._published = dict(self._leases)
        return obstacles

    def _lend(self, port: Port, repo: str, config: HostConfig) -> str | None:
        owners = (name for name, other in config.repos.items() if covers(other.ports, port.number))
        if (holder := self._leases.get(port) or next(owners, repo)) != repo:
            return f"the host port {port} is taken by repo {holder}."
        if port not in self._leases and list(self._leases.values()).count(repo) >= MOST_SHARED_PORTS:
            return f"repo {repo} may have {MOST_SHARED_PORTS} shared ports at once, and {port} is one too many."
        if port not in self._reservations:
            try:
                self._reservations[port] = _reserve(port)
            except OSError as error:
                self._leases.pop(port, None)
                return f"the host port {port} is taken by a service on the host ({error.strerror})."
        self._leases[port] = repo
        return None

    def _follow(self, config: HostConfig) -> dict[Key, StoredContainer]:
        """Return the containers that have a right to ports, the longest known first. Each is read only once."""
        if not config.shared_ports:
            self._followed = None
            return {}
        if self._followed is None:
            stored = ((repo, each) for repo in config.repos for each in read_containers(config.engine_data(repo)))
            self._followed = {(repo, each.id): each for repo, each in stored}
        self._starting = {key: until for key, until in self._starting.items() if until > time.monotonic()}
        live = [*((repo, each) for repo in config.repos for each in cgroups.containers(repo)), *self._starting]

        def read(key: Key) -> StoredContainer:
            return read_container(config.engine_data(key[0]), key[1])

        def comes_back(key: Key, container: StoredContainer) -> bool:
            # To the engine, one that waits for its restart, or that ran when the machine went down, is running.
            return bool(container.ports) and container.has_restart_policy and read(key).is_running

        known = {key: each for key, each in self._followed.items() if key[0] in config.repos}
        self._followed = {key: each for key, each in known.items() if key in live or comes_back(key, each)}
        self._followed.update({key: read(key) for key in live if key not in known and key[0] in config.repos})
        return self._followed

    def _who(self, key: Key) -> str:
        return f"Container {(self._followed or {})[key].name} of repo {key[0]}"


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
