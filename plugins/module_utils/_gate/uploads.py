"""Passing on an archive, and not one byte after it.

The framing that the engine gets is always the gate's own. So whatever the gate takes for payload is payload to the
engine too, and an upload that breaks off never looks complete.
"""

from __future__ import annotations

import contextlib
import re
import socket

from .conveyor import READ_SIZE, Conveyor, let_more_gather, widen

# gate.pyz always holds h11, but Ansible loads this file without it to check it.
with contextlib.suppress(ImportError):
    import h11

_CHUNKED_REQUEST = b"POST / HTTP/1.1\r\nHost: docker\r\nTransfer-Encoding: chunked\r\n\r\n"
# A chunk's first line exactly as the gate would write it: no padding, no extension, and not the last chunk.
_PLAIN_LINE = re.compile(rb"([1-9a-f][0-9a-f]{0,7})\r\n")
_LONGEST_PLAIN_LINE = 10
_CRLF = b"\r\n"
_NEXT_PLAIN_LINE = re.compile(_CRLF + _PLAIN_LINE.pattern)
_BLOCK_BYTES = 256 * 1024


def forward_sized(source: socket.socket, sink: socket.socket, received: bytes, length: int) -> None:
    sink.sendall(received[:length])
    with contextlib.closing(Conveyor(source, sink)) as conveyor:
        conveyor.copy(max(0, length - len(received)))


def forward_chunked(source: socket.socket, sink: socket.socket, received: bytes) -> None:
    """Plain chunks go on in blocks, because h11 would hand them over one by one. It takes over at any other line."""
    widen(sink)
    try:
        _reframe(source, sink, _forward_plain_chunks(source, sink, received))
    except (EOFError, h11.RemoteProtocolError):
        # The engine's answer then says that the archive was cut short.
        sink.shutdown(socket.SHUT_WR)


def _forward_plain_chunks(source: socket.socket, sink: socket.socket, received: bytes) -> bytes:
    """Return what has been received from the first other line on."""
    # One buffer for the whole upload: allocating one for every read is measurably slower.
    buffer = memoryview(bytearray(_BLOCK_BYTES))
    block = memoryview(received)
    while _may_be_a_partial_line(bytes(block)):
        block = _refill(source, buffer, bytes(block))
    line = _PLAIN_LINE.match(block)
    if not line:
        return bytes(block)
    payload_end = line.end() + int(line[1], 16)
    while True:
        while line := _NEXT_PLAIN_LINE.match(block, payload_end):
            payload_end = line.end() + int(line[1], 16)
        sink.sendall(block[:payload_end])
        rest = bytes(block[payload_end:])
        ending, beyond = rest[: len(_CRLF)], rest[len(_CRLF) :]
        if not _CRLF.startswith(ending):
            raise EOFError
        if not _may_be_a_partial_line(beyond):
            sink.sendall(ending)
            return beyond
        let_more_gather(len(block))
        payload_end = max(0, payload_end - len(block))
        block = _refill(source, buffer, rest)


def _may_be_a_partial_line(received: bytes) -> bool:
    return len(received) < _LONGEST_PLAIN_LINE and b"\n" not in received


def _refill(source: socket.socket, buffer: memoryview, kept: bytes) -> memoryview:
    """Return the part of `buffer` that now holds `kept` and what came after it."""
    buffer[: len(kept)] = kept
    count = source.recv_into(buffer[len(kept) :])
    if not count:
        raise EOFError
    return buffer[: len(kept) + count]


def _reframe(source: socket.socket, sink: socket.socket, received: bytes) -> None:
    parser = h11.Connection(h11.SERVER)
    parser.receive_data(_CHUNKED_REQUEST + received)
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Data):
            sink.sendall(b"%x\r\n%b\r\n" % (len(event.data), event.data))
        elif event is h11.NEED_DATA:
            parser.receive_data(source.recv(READ_SIZE))
    sink.sendall(b"0\r\n\r\n")
