"""Which repo has which of the shared ports at this moment. The warden decides, and the firewall follows."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..._common import paths
from ..._common.documents import DamagedError, read_document
from ..._common.files import to_json, write_atomically

PROTOCOLS = ("tcp", "udp")
_FORMAT = 1


class Port(NamedTuple):
    number: int
    protocol: str

    def __str__(self) -> str:
        return f"{self.number}/{self.protocol}"


Leases = Mapping[Port, str]


def read_leases() -> dict[Port, str]:
    """A damaged file is as good as none: the warden finds the leases again from the containers that run."""
    with contextlib.suppress(DamagedError, KeyError, TypeError, ValueError):
        rows = (read_document(_file(), _FORMAT, "") or {"leases": []})["leases"]
        return {Port(int(number), protocol): str(repo) for number, protocol, repo in rows if protocol in PROTOCOLS}
    return {}


def write_leases(leases: Leases) -> None:
    write_atomically(
        _file(), to_json({"format": _FORMAT, "leases": [[*port, leases[port]] for port in sorted(leases)]})
    )


def _file() -> Path:
    return paths.RUN_DIR / "shared-ports.json"
