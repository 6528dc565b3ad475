"""Mending the repos' sockets. systemd goes on listening on one whose file has gone, and calls it active."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from .._common import paths
from .._common.changes import Changes
from .._system import systemd, unit_names
from .groups import find_group

_GATE_MODE = 0o660


def align_sockets(repos: Iterable[str], changes: Changes) -> None:
    for repo in repos:
        files = dict(zip(unit_names.sockets(repo), (paths.gate_socket(repo), paths.engine_socket(repo))))
        gone = [unit for unit, file in files.items() if not file.is_socket()]
        with changes.warning_of(f"Repo {repo} cannot be reached."):
            # A socket that is stopped has no file either, and may have been stopped on purpose.
            if gone and (listening := sorted(systemd.running_units(*gone))):
                changes.do(f"restart {' '.join(listening)}", systemd.act, "restart", listening)
            elif not gone and (group := find_group(repo)):
                status = paths.gate_socket(repo).stat()
                if (status.st_gid, stat.S_IMODE(status.st_mode)) != (group.gr_gid, _GATE_MODE):
                    changes.do(f"give its socket to {group.gr_name}", _give, paths.gate_socket(repo), group.gr_gid)


def _give(socket: Path, gid: int) -> None:
    os.chown(socket, 0, gid)
    socket.chmod(_GATE_MODE)
