"""Answering the gates. Each repo has a socket that only its own gate's sandbox shows, so no request names its repo."""

from __future__ import annotations

import json
import logging
import os
import select
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from .._base import paths
from .._base.errors import GpugateError
from .._base.files import make_directory
from .._declare.stored import read_host_config
from .._gate.relay.client import peer_uid
from .._system.mounts import identity
from .duty import LOOK_SECONDS, attempt

log = logging.getLogger(__name__)

# Called in a thread of its own as `handler(repo, **arguments)`. A GpugateError becomes the gate's refusal.
Handler = Callable[..., Any]

_LONGEST_REQUEST = 1024 * 1024
_REQUEST_SECONDS = 10.0


def answer_gates(handlers: Mapping[str, Handler]) -> None:
    switchboard = Switchboard(handlers)

    def follow_repos() -> None:
        # A repo that is being removed loses its gate's socket first.
        switchboard.listen_for(repo for repo in read_host_config().repos if paths.gate_socket(repo).exists())

    while True:
        attempt(follow_repos)
        attempt(lambda: switchboard.accept_within(LOOK_SECONDS))


class _Line(NamedTuple):
    listener: socket.socket
    file: tuple[int, int] | None


class Switchboard:
    def __init__(self, handlers: Mapping[str, Handler], path_of: Callable[[str], Path] = paths.warden_socket) -> None:
        self._handlers = handlers
        self._path_of = path_of
        self._lines: dict[str, _Line] = {}

    def listen_for(self, repos: Iterable[str]) -> None:
        """Listen for these repos alone. A socket whose file has gone is made again."""
        wanted = list(repos)
        for repo, line in list(self._lines.items()):
            if repo not in wanted or identity(str(self._path_of(repo))) != line.file:
                self._lines.pop(repo).listener.close()
        for repo in (repo for repo in wanted if repo not in self._lines):
            self._lines[repo] = _open_line(self._path_of(repo))

    def accept_within(self, seconds: float) -> None:
        repos = {line.listener.fileno(): repo for repo, line in self._lines.items()}
        events = select.poll()
        for descriptor in repos:
            events.register(descriptor, select.POLLIN)
        for descriptor, _event in events.poll(seconds * 1000):
            repo = repos[descriptor]
            connection = self._lines[repo].listener.accept()[0]
            threading.Thread(target=attempt, args=(partial(self._attend, connection, repo),), daemon=True).start()

    def _attend(self, connection: socket.socket, repo: str) -> None:
        with connection, connection.makefile("rb") as stream:
            # Gates run as the warden does.
            if peer_uid(connection) == os.geteuid():
                connection.settimeout(_REQUEST_SECONDS)
                connection.sendall(json.dumps(self._reply(repo, stream.readline(_LONGEST_REQUEST))).encode() + b"\n")

    def _reply(self, repo: str, line: bytes) -> dict[str, Any]:
        try:
            request = json.loads(line)
            if request["verb"] not in self._handlers:
                raise GpugateError("the host's warden is older than its gate. Ask the operator to run site.yml.")
            return {"answer": self._handlers[request["verb"]](repo, **request["arguments"])}
        except GpugateError as error:
            return {"refusal": str(error)}
        except Exception:
            log.exception("The warden failed on a request of repo %s.", repo)
            return {"refusal": "the host's warden failed on this request. Ask the operator to read its journal."}


def _open_line(path: Path) -> _Line:
    make_directory(path.parent)
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    try:
        # The file takes the socket's mode, so it is never open to others.
        os.fchmod(listener.fileno(), 0o600)
        listener.bind(str(path))
        listener.listen(socket.SOMAXCONN)
    except OSError:
        listener.close()
        raise
    return _Line(listener, identity(str(path)))
