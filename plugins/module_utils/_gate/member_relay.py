"""The Docker socket of a member's containers.

A container's root is the host's, and it can take any other uid, so its own credentials say nothing. This process runs
as the member and copies bytes to the repo's gate, which therefore treats the container exactly as it does the member.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
import threading
from pathlib import Path

from .._common import paths
from .relay.socket_copy import copy_to_end
from .relay.streams import run_both_ways

# systemd starts it again at the next connection, from the program that is then on disk.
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
