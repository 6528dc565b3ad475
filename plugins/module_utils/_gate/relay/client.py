"""The client's side of a connection: its requests, read within the gate's limits."""

from __future__ import annotations

import contextlib
import select
import socket
import struct
import time
from http import HTTPStatus
from typing import NamedTuple

from ..policy.calls import Header
from ..policy.refusal import MAX_HEAD_BYTES, MAX_JSON_BYTES, Refusal
from ..policy.schema import encode
from .streams import READ_SIZE, shut_down
from .uploads import forward_chunked, forward_sized

# gate.pyz always holds h11, but Ansible loads this file without it to check it.
with contextlib.suppress(ImportError):
    import h11

_PEER_CREDENTIALS = struct.Struct("iII")
_LINGER_SECONDS = 1.0


class Head(NamedTuple):
    """`headers` have lower-case names."""

    method: bytes
    target: bytes
    http_version: bytes
    headers: list[Header]


class Client:
    """Reads one request at a time: `read_head`, then `read_body` or `forward_upload`, then `next_request`."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.uid = peer_uid(connection)
        self._readable = select.poll()
        self._readable.register(connection, select.POLLIN)
        self._parser = _new_parser()
        self._deadline = self._seconds_allowed = 0.0
        # Of the current request
        self._received = 0
        self._chunked = False
        self._length = 0
        self.wants_close = False

    @property
    def unparsed(self) -> bytes:
        return self._parser.trailing_data[0]

    @property
    def upload_framing(self) -> Header:
        return (b"transfer-encoding", b"chunked") if self._chunked else (b"content-length", b"%d" % self._length)

    def sends_within(self, milliseconds: float) -> bool:
        return bool(self._readable.poll(milliseconds))

    def next_request(self) -> None:
        # The engine's responses bypass this parser, so it cannot be cycled. A new one costs less than telling it.
        unparsed = self.unparsed
        self._parser = _new_parser()
        self._received = len(unparsed)
        if unparsed:
            self._parser.receive_data(unparsed)

    def read_head(self, seconds_allowed: float) -> Head | None:
        """Return None if the client has left. The time allowed covers `read_body` too."""
        self._seconds_allowed = seconds_allowed
        self._deadline = time.monotonic() + seconds_allowed
        while (event := self._parse()) is h11.NEED_DATA:
            self._parser.receive_data(self._receive(MAX_HEAD_BYTES - self._received))
        if not isinstance(event, h11.Request):
            return None
        return Head(event.method, event.target, event.http_version, list(event.headers))

    def note_framing(self, request: Head) -> None:
        headers = dict(request.headers)
        self._chunked = b"transfer-encoding" in headers
        if self._chunked and (b"content-length" in headers or request.http_version != b"1.1"):
            raise Refusal("the request's length is ambiguous. Send Content-Length, or chunks in HTTP/1.1.", 400)
        self._length = int(headers.get(b"content-length", 0))
        self.wants_close = request.http_version != b"1.1" or b"close" in headers.get(b"connection", b"").lower()

    def read_body(self) -> bytes:
        if not self._chunked and not self._length:
            return b""
        _check_json_size(self._length)
        self.invite_body()
        body = bytearray()
        while not isinstance(event := self._parse(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                body += event.data
                _check_json_size(len(body))
            else:
                self._parser.receive_data(self._receive(READ_SIZE))
        return bytes(body)

    def invite_body(self) -> None:
        if self._parser.they_are_waiting_for_100_continue:
            self.socket.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")

    def forward_upload(self, sink: socket.socket) -> None:
        """The connection can serve no request after this."""
        if self._chunked:
            forward_chunked(self.socket, sink, self.unparsed)
        else:
            forward_sized(self.socket, sink, self.unparsed, self._length)

    def send_last(self, response: bytes) -> None:
        """Respond, then take what the client is still sending: most clients read nothing until they have written."""
        self.socket.sendall(response)
        shut_down(self.socket, socket.SHUT_WR)
        self._deadline = time.monotonic() + _LINGER_SECONDS
        while self._wait_for_data() and self.socket.recv(READ_SIZE):
            pass

    def _parse(self) -> object:
        try:
            return self._parser.next_event()
        except h11.RemoteProtocolError as error:
            # h11's own message quotes the faulty line, which may hold a credential.
            if error.error_status_hint == HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
                raise Refusal(
                    f"the request line and headers exceed {MAX_HEAD_BYTES // 1024} KiB. "
                    "Send fewer build arguments or registry logins.",
                    431,
                ) from None
            raise Refusal("the request is malformed or cut short. Send complete HTTP/1.1.", 400) from None

    def _receive(self, most: int) -> bytes:
        try:
            data = self.socket.recv(most, socket.MSG_DONTWAIT)
        except BlockingIOError:
            if not self._wait_for_data():
                late = f"the request was not complete after {self._seconds_allowed:g} s. Send it in one go."
                raise Refusal(late, 408) from None
            data = self.socket.recv(most)
        self._received += len(data)
        return data

    def _wait_for_data(self) -> bool:
        remaining = self._deadline - time.monotonic()
        return remaining > 0 and self.sends_within(remaining * 1000)


def peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    return int(_PEER_CREDENTIALS.unpack(credentials)[1])


def error_response(status: int, message: str, *, head_only: bool = False) -> bytes:
    """Docker's error format, which every client prints."""
    body = encode({"message": f"gpugate: {message}"}) + b"\n"
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    ).encode()
    return head if head_only else head + body


def _new_parser() -> h11.Connection:
    return h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES - 1)


def _check_json_size(size: int) -> None:
    if size > MAX_JSON_BYTES:
        raise Refusal(
            f"the JSON body exceeds {MAX_JSON_BYTES // 1024} KiB. Pass large values in a file in the workspace.", 413
        )
