"""The engine's side of a connection: the gate writes the requests, and h11 finds where each response ends."""

from __future__ import annotations

import contextlib
import json
import socket
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any, NamedTuple, Union
from urllib.parse import quote

from ..._base.errors import GpugateError
from ..policy.calls import Call, Header
from ..policy.schema import encode
from .streams import READ_SIZE, shut_down

# gate.pyz always holds h11, but Ansible loads this file without it to check it.
with contextlib.suppress(ImportError):
    import h11

_HOST = [(b"host", b"docker")]
_RAW_STREAMS = (b"application/vnd.docker.raw-stream", b"application/vnd.docker.multiplexed-stream")


class EngineError(GpugateError):
    """The repo's daemon gave no usable answer."""


class Clearance(NamedTuple):
    """What to send to the engine, and any edit to make to its JSON response if it succeeds."""

    call: Call
    body: bytes = b""
    edit: Callable[[Any], Any] | None = None
    # Called once the engine has answered, or has failed to.
    afterwards: Callable[[], None] | None = None
    # Gets the body of a short response that is an error.
    on_error: Callable[[bytes], None] | None = None


class Reply(NamedTuple):
    head: h11.Response
    body: bytes

    def serialise(self, *, closing: bool, head_only: bool = False) -> bytes:
        """The response in one piece, with the length of the body that it has now."""
        framing = (b"content-length", b"transfer-encoding", b"connection")
        headers = [(name, value) for name, value in self.head.headers.raw_items() if name.lower() not in framing]
        headers.append((b"Content-Length", b"%d" % len(self.body)))
        if closing:
            headers.append((b"Connection", b"close"))
        head = message_head(b"HTTP/1.1 %d %b" % (self.head.status_code, self.head.reason), headers)
        return head if head_only else head + self.body


class Postponed(NamedTuple):
    """A request that has to wait. It keeps nothing of what judging it took."""

    resume: Callable[[], Clearance | Reply]
    # The client gets status 200 at once, and only the body of the reply.
    is_acknowledged: bool = False


Outcome = Union[Clearance, Reply, Postponed]


def own_reply(status: HTTPStatus, document: bytes = b"", headers: Iterable[Header] = ()) -> Reply:
    """Answer in the engine's place."""
    headers = [*headers, *([(b"Content-Type", b"application/json")] if document else [])]
    return Reply(h11.Response(status_code=status.value, reason=status.phrase, headers=headers), document)


def error_reply(status: HTTPStatus, message: str) -> Reply:
    return own_reply(status, encode({"message": message}))


class ResponseTracker:
    """Follows one response through the bytes that it is fed."""

    def __init__(self, *, head_only: bool = False, upgrade: bool = False) -> None:
        self._parser = h11.Connection(h11.CLIENT)
        # Only these two kinds of request change how h11 reads a response.
        if head_only or upgrade:
            headers = _HOST if head_only else [*_HOST, (b"upgrade", b"any")]
            self._parser.send(h11.Request(method=b"HEAD" if head_only else b"GET", target=b"/", headers=headers))
        self.head: h11.Response | None = None
        self.complete = False
        self.error = b""
        self._switched = False

    def feed(self, data: bytes) -> bytes:
        """Return the part of the body that `data` holds. No data means that the engine has closed."""
        self._parser.receive_data(data)
        body = []
        try:
            while not self.complete and not self._switched:
                event = self._parser.next_event()
                if isinstance(event, h11.Data):
                    body.append(event.data)
                    if self.head and self.head.status_code >= HTTPStatus.BAD_REQUEST:
                        self.error += event.data
                elif isinstance(event, h11.Response):
                    self.head = event
                elif isinstance(event, h11.EndOfMessage):
                    self.complete = True
                elif isinstance(event, h11.InformationalResponse):
                    self._switched = event.status_code == 101
                elif isinstance(event, h11.ConnectionClosed):
                    raise EngineError("it closed the connection")
                else:
                    break
        except h11.RemoteProtocolError:
            raise EngineError("it broke off its answer") from None
        return b"".join(body)

    @property
    def hijacked(self) -> bool:
        """Whether the engine has stopped speaking HTTP: by a 101, or for older clients by a 200 with no framing."""
        if self._switched or self.head is None or self.head.status_code != 200:
            return self._switched
        headers = dict(self.head.headers)
        framed = b"content-length" in headers or b"transfer-encoding" in headers
        return not framed and headers.get(b"content-type") in _RAW_STREAMS

    @property
    def keeps_alive(self) -> bool:
        return self._parser.their_state is h11.DONE and not self._parser.trailing_data[1]


class Answer:
    """A response whose head has come."""

    def __init__(self, connection: socket.socket, hang_up: Callable[[], None]) -> None:
        self.socket, self._hang_up = connection, hang_up
        self._tracker, self._body = ResponseTracker(), bytearray()
        while self._tracker.head is None:
            self._body += self._tracker.feed(receive(connection))
        self._head = self._tracker.head

    @property
    def is_complete(self) -> bool:
        return self._tracker.complete

    def finish(self) -> Reply:
        while not self.is_complete:
            self._body += self._tracker.feed(receive(self.socket))
        if not self._tracker.keeps_alive:
            self._hang_up()
        return Reply(self._head, bytes(self._body))


class Engine:
    """One client's connection to the daemon, opened when it is first needed."""

    def __init__(self) -> None:
        self.socket: socket.socket | None = None
        self._is_abandoned = False

    def send(self, address: str, request: bytes) -> socket.socket:
        if self.socket is not None:
            try:
                self.socket.sendall(request)
                return self.socket
            except OSError:
                # The daemon restarted while the connection was idle, so it has seen none of this request.
                self.close()
        if self._is_abandoned:
            raise ConnectionAbortedError
        try:
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(address)
            self.socket.sendall(request)
        except OSError as error:
            raise EngineError(error.strerror) from None
        return self.socket

    def fetch(self, address: str, request: bytes) -> Reply:
        return Answer(self.send(address, request), self.close).finish()

    def begin(self, address: str, method: str, target: bytes) -> Answer:
        """Send a request with no body. Finish the answer, or close, before the next."""
        request = message_head(b"%b %b HTTP/1.1" % (method.encode(), target), _HOST)
        return Answer(self.send(address, request), self.close)

    def ask(self, address: str, method: str, target: bytes) -> Reply:
        return self.begin(address, method, target).finish()

    def look_up(self, address: str, path: str, query: str = "") -> tuple[Reply, Any]:
        """Ask the engine a question of the gate's own. The document is None unless the answer is a 200."""
        target = quote(path, safe="/:@", errors="replace") + (query and f"?{query}")
        reply = self.ask(address, "GET", target.encode())
        return reply, json.loads(reply.body) if reply.head.status_code == 200 else None

    def abandon(self) -> None:
        """Wake the thread that waits for the daemon. Another thread calls this."""
        self._is_abandoned = True
        if connection := self.socket:
            shut_down(connection, socket.SHUT_RDWR)

    def close(self) -> None:
        if self.socket is not None:
            self.socket.close()
            self.socket = None


def receive(connection: socket.socket) -> bytes:
    """To the gate, a daemon that resets the connection has closed it."""
    try:
        return connection.recv(READ_SIZE)
    except ConnectionResetError:
        return b""


def message_head(start_line: bytes, headers: Iterable[Header]) -> bytes:
    return b"\r\n".join([start_line, *map(b": ".join, headers), b"", b""])
