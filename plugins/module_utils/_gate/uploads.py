"""Passing on an archive, and not one byte after it.

The framing that the engine gets is always the gate's own. So whatever the gate takes for payload is payload to the
engine too, and an upload that breaks off never looks complete.
"""

from __future__ import annotations

import contextlib
import re
import socket

from .conveyor import READ_SIZE, Conveyor

# gate.pyz always holds h11, but Ansible loads this file without it to check it.
with contextlib.suppress(ImportError):
    import h11

_CHUNKED_REQUEST = b"POST / HTTP/1.1\r\nHost: docker\r\nTransfer-Encoding: chunked\r\n\r\n"
# A chunk's first line exactly as the gate would write it: no padding, no extension, and not the last chunk.
_PLAIN_CHUNK = re.compile(rb"([1-9a-f][0-9a-f]{0,7})\r\n")
_LONGEST_PLAIN_LINE = 10
_CRLF = b"\r\n"


def forward_sized(conveyor: Conveyor, received: bytes, length: int) -> None:
    _forward_payload(conveyor, b"", received, length)


def forward_chunked(conveyor: Conveyor, received: bytes) -> None:
    """h11 would have to copy every byte, so plain chunks are spliced past it. It takes over at the first other line."""
    # Each chunk's ending goes out with the next one's line, which halves the engine's wake-ups.
    owed = b""
    try:
        received = _with_a_line(conveyor, received)
        while line := _PLAIN_CHUNK.match(received):
            after = _forward_payload(conveyor, owed + line[0], received[line.end() :], int(line[1], 16))
            ending, found, received = _with_a_line(conveyor, after).partition(_CRLF)
            if ending or not found:
                raise EOFError
            owed = _CRLF
            received = _with_a_line(conveyor, received)
        conveyor.sink.sendall(owed)
        _reframe(conveyor, received)
    except (EOFError, h11.RemoteProtocolError):
        # The engine's answer then says that the archive was cut short.
        conveyor.sink.shutdown(socket.SHUT_WR)


def _forward_payload(conveyor: Conveyor, prefix: bytes, received: bytes, length: int) -> bytes:
    """Return what had been received beyond the payload."""
    conveyor.sink.sendall(prefix + received[:length])
    conveyor.copy(max(0, length - len(received)))
    return received[length:]


def _with_a_line(conveyor: Conveyor, received: bytes) -> bytes:
    while len(received) < _LONGEST_PLAIN_LINE and b"\n" not in received:
        more = conveyor.source.recv(_LONGEST_PLAIN_LINE)
        if not more:
            raise EOFError
        received += more
    return received


def _reframe(conveyor: Conveyor, received: bytes) -> None:
    parser = h11.Connection(h11.SERVER)
    parser.receive_data(_CHUNKED_REQUEST + received)
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Data):
            conveyor.sink.sendall(b"%x\r\n%b\r\n" % (len(event.data), event.data))
        elif event is h11.NEED_DATA:
            parser.receive_data(conveyor.source.recv(READ_SIZE))
    conveyor.sink.sendall(b"0\r\n\r\n")
