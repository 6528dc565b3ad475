"""The gate's command line. systemd runs it, and passes the repo's listening socket."""

from __future__ import annotations

import socket
import sys
import threading
import time
from collections.abc import Sequence

from .._common.errors import GpugateError
from .._common.paths import repo_config_dir
from .journal import Journal
from .member_relay import run_relay
from .reload import LISTENER_DESCRIPTOR, await_successor, request_reload, take_office
from .server import Server
from .settings_file import SettingsFile

_USAGE = "usage: gate.pyz REPO | gate.pyz --reload PID | gate.pyz --relay REPO/UID\n"
_FOLDERS_SECONDS = 5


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
