"""The gate's command line, and the relay that is the Docker socket of a member's containers.

A container's root is the host's, and it can take any other uid, so its own credentials say nothing. This process runs
as the member and copies bytes to the repo's gate, which therefore treats the container exactly as it does the member.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from .._base import paths
from .._base.errors import GpugateError
from .._base.paths import repo_config_dir
from .journal import Journal
from .relay.streams import copy_to_end, run_both_ways
from .reload import LISTENER_DESCRIPTOR, await_successor, request_reload, take_office
from .server import Server
from .settings_file import SettingsFile

_USAGE = "usage: gate.pyz REPO | gate.pyz --reload PID | gate.pyz --relay REPO/UID\n"
_FOLDERS_SECONDS = 5
# systemd starts the relay again at the next connection, from the program that is then on disk.
_IDLE_SECONDS = 60.0


def run_relay(listener: socket.socket, instance: str) -> None:
    """`instance` is the socket's path below the relays' folder, without its ending."""
    folder, _slash, uid = instance.partition("/")
    gate = paths.gate_socket(folder.replace(".", "-"))
    os.setgroups([])
    os.setgid(gate.stat().st_gid)
    os.setuid(int(uid))
    relay_until_idle(listener, gate, _IDLE_SECONDS)


def relay_until_idle(listener: socket.socket, gate: Path, idle_seconds: float) -> None:
    threads: list[threading.Thread] = []
    while (is_called := select.select([listener], [], [], idle_seconds)[0]) or threads:
        threads = [thread for thread in threads if thread.is_alive()]
        if is_called:
            # Out of threads or descriptors, the streams that are open matter more than this one.
            with contextlib.suppress(OSError, RuntimeError):
                thread = threading.Thread(target=_relay, args=(listener.accept()[0], gate))
                thread.start()
                threads.append(thread)


def _relay(client: socket.socket, address: Path) -> None:
    with client, contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as gate:
        gate.connect(str(address))
        run_both_ways(client, gate, lambda: copy_to_end(client, gate), lambda: copy_to_end(gate, client))


def main(argv: Sequence[str]) -> int:
    """`argv` holds the arguments without the program's name."""
    try:
        if len(argv) == 2 and argv[0] == "--reload" and argv[1].isdecimal() and int(argv[1]) > 0:
            request_reload(int(argv[1]))
        elif len(argv) == 2 and argv[0] == "--relay":
            run_relay(socket.socket(fileno=LISTENER_DESCRIPTOR), argv[1])
        elif len(argv) == 1 and not argv[0].startswith("-"):
            _serve(argv[0])
        else:
            sys.stderr.write(_USAGE)
            return 2
    except (GpugateError, OSError) as error:
        sys.stderr.write(f"gpugate: {error}\n")
        return 1
    return 0


def _serve(repo: str) -> None:
    try:
        listener = socket.socket(fileno=LISTENER_DESCRIPTOR)
    except OSError:
        raise GpugateError(f"No listening socket was passed. Start gpugate-gate@{repo}.socket instead.") from None
    journal, settings = Journal(repo), SettingsFile(repo_config_dir(repo) / "gate.json")
    server = Server(listener, settings, journal, folders_deadline=time.monotonic() + _FOLDERS_SECONDS)
    take_office()
    threading.Thread(target=await_successor, args=(journal, server.retire), daemon=True).start()
    server.serve()
