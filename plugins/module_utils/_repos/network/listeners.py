"""The ports on which something listens, as the kernel lists them."""

from __future__ import annotations

from pathlib import Path

from ..._common.files import read_text

_LISTENING = {"tcp": "0A", "tcp6": "0A", "udp": "07", "udp6": "07"}


def listening_ports(pid: int | str = "self") -> set[int]:
    """Return those of the network namespace that the process is in."""
    ports = set()
    for protocol, state in _LISTENING.items():
        sockets = (line.split() for line in (read_text(Path(f"/proc/{pid}/net", protocol)) or "").splitlines()[1:])
        ports |= {int(fields[1].rpartition(":")[2], 16) for fields in sockets if fields[3] == state}
    return ports
