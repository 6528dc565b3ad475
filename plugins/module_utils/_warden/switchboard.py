"""Answering the gates. Each repo has a socket that only its own gate's sandbox shows, so no request names its repo."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import socket
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from .._base import paths
from .._base.changes import Changes
from .._base.duty import Again, in_a_thread
from .._base.errors import GpugateError
from .._base.files import make_directory
from .._gate.relay.client import peer_uid
from .._system.mounts import identity

log = logging.getLogger(__name__)

# Called in a thread of its own as `handler(repo, **arguments)`. A GpugateError becomes the gate's refusal.
Handler = Callable[..., Any]

_LONGEST_REQUEST = 1024 * 1024
_REQUEST_SECONDS, _REOPEN_SECONDS, _LOOK_SECONDS = 10.0, 1.0, 300.0


class Switchboard:
    """One repo's duty. Each request gets a thread, since a start can take minutes."""

    def __init__(
        self, handlers: Mapping[str, Handler], repo: str, path: Path | None = None, caller: int | None = None
    ) -> None:
        # Gates run as the warden does.
        self._caller = os.geteuid() if caller is None else caller
        self._handlers, self._repo, self._path = handlers, repo, path or paths.warden_socket(repo)
        self._listener: socket.socket | None = None
        self._file: tuple[int, int] | None = None

    def take_turn(self, _changes: Changes) -> Again:
        gate_socket = paths.gate_socket(self._repo)
        if self._listener and identity(str(self._path)) != self._file:
            self.close()
            # Whoever is deleting its folder may not have finished.
            return Again(_REOPEN_SECONDS)
        # A repo that is being removed loses its gate's socket first.
        if not (self._listener or gate_socket.exists()):
            return Again(_LOOK_SECONDS, files=[gate_socket])
        listener = self._listener or self.open()
        with contextlib.suppress(BlockingIOError):
            while True:
                in_a_thread(partial(self._attend, listener.accept()[0]))
        return Again(_LOOK_SECONDS, files=[self._path], readable=[listener])

    def open(self) -> socket.socket:
        make_directory(self._path.parent)
        self._path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            # The file takes the socket's mode, so it is never open to others.
            os.fchmod(listener.fileno(), 0o600)
            listener.bind(str(self._path))
            os.chown(self._path, self._caller, -1)
            listener.listen(socket.SOMAXCONN)
        except OSError:
            listener.close()
            raise
        self._listener, self._file = listener, identity(str(self._path))
        return listener

    def close(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None

    # A repo that has gone takes its duties with it.
    __del__ = close

    def _attend(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as stream:
            if peer_uid(connection) == self._caller:
                connection.settimeout(_REQUEST_SECONDS)
                connection.sendall(json.dumps(self._reply(stream.readline(_LONGEST_REQUEST))).encode() + b"\n")

    def _reply(self, line: bytes) -> dict[str, Any]:
        try:
            request = json.loads(line)
            if request["verb"] not in self._handlers:
                raise GpugateError("the host's warden does not know this request. Ask the operator to run site.yml.")
            return {"answer": self._handlers[request["verb"]](self._repo, **request["arguments"])}
        except GpugateError as error:
            return {"refusal": str(error)}
        except Exception:
            log.exception("The warden failed on a request of repo %s.", self._repo)
            return {"refusal": "the host's warden failed on this request. Ask the operator to read its journal."}
