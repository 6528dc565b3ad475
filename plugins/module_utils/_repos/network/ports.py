"""Host ports: which are listened on, which a container gets when it names none, and who has each shared one.

The engine could pick one of a range by itself, but it counts each address apart, takes one range only, and knows
neither the ports that other containers will ask for nor those of the host.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..._base import paths
from ..._base.codec import Codec, DamagedError
from ..._base.errors import GpugateError
from ..._base.files import read_text
from ..._base.ports import Range, Ranges, spelt, widest, within, without

PROTOCOLS = ("tcp", "udp")
_LISTENING = {"tcp": "0A", "tcp6": "0A", "udp": "07", "udp6": "07"}


def listening_ports(pid: int | str = "self") -> set[int]:
    """Return those of the network namespace that the process is in."""
    ports = set()
    for protocol, state in _LISTENING.items():
        sockets = (line.split() for line in (read_text(Path(f"/proc/{pid}/net", protocol)) or "").splitlines()[1:])
        ports |= {int(fields[1].rpartition(":")[2], 16) for fields in sockets if fields[3] == state}
    return ports


@dataclass
class PortChoice:
    own: Ranges
    shared: Ranges
    # In use now
    busy: Set[int]
    # Those too, and the ones that a container will ask for when it starts
    promised: set[int]

    def take(self, limit: Range) -> str:
        """Return a port within `limit`. Where all are promised, return a range, and the engine picks at each start."""
        own, shared = within(self.own, limit), within(self.shared, limit)
        for port in _candidates(own, shared):
            if port not in self.promised:
                self.promised.add(port)
                return str(port)
        if own:
            return "{}-{}".format(*widest(without(own, ((port, port) for port in self.busy)) or own))
        raise GpugateError(
            f"no host port is free among {spelt(shared or [limit])}. "
            "Remove a container that has one, or ask the operator for `ports`."
        )


def _candidates(own: Ranges, shared: Ranges) -> Iterator[int]:
    # People who name ports start at the bottom.
    for low, high in reversed(own):
        yield from range(high, low - 1, -1)
    # No other repo knows of the choice until the container starts, and chance keeps two from meeting.
    for low, high in sorted(shared, key=lambda each: each[0] - each[1]):
        start = random.randint(low, high)
        yield from range(start, high + 1)
        yield from range(low, start)


class Port(NamedTuple):
    number: int
    protocol: str

    def __str__(self) -> str:
        return f"{self.number}/{self.protocol}"


Leases = Mapping[Port, str]


@dataclass(frozen=True)
class _StoredLeases:
    # The protocol goes into the firewall's rules.
    leases: tuple[tuple[int, Literal["tcp", "udp"], str], ...]


_STORED = Codec(_StoredLeases, 1, "")


def read_leases() -> dict[Port, str]:
    """A damaged file is as good as none: the warden finds the leases again from the containers that run."""
    with contextlib.suppress(DamagedError):
        stored = _STORED.read(leases_file()) or _StoredLeases(())
        return {Port(number, protocol): repo for number, protocol, repo in stored.leases}
    return {}


def write_leases(leases: Leases) -> None:
    rows: Any = tuple((*port, leases[port]) for port in sorted(leases))
    _STORED.write(leases_file(), _StoredLeases(rows))


def leases_file() -> Path:
    return paths.RUN_DIR / "shared-ports.json"
