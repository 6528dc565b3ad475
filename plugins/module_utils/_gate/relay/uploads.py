"""Passing on an archive, and not one byte after it.

The framing that the engine gets is always the gate's own. So whatever the gate takes for payload is payload to the
engine too, and an upload that breaks off never looks complete.
"""

from __future__ import annotations

import contextlib
import re
import socket

from .socket_copy import READ_SIZE, SocketCopy, let_more_gather
from .upload_buffer import UploadBuffer

# gate.pyz always holds h11, but Ansible loads this file without it to check it.
with contextlib.suppress(ImportError):
    import h11

_CHUNKED_REQUEST = b"POST / HTTP/1.1\r\nHost: docker\r\nTransfer-Encoding: chunked\r\n\r\n"
# A chunk's first line exactly as the gate would write it: no padding, no extension, and not the last chunk.
_PLAIN_LINE = re.compile(rb"([1-9a-f][0-9a-f]{0,7})\r\n")
_LONGEST_PLAIN_LINE = 10
_CRLF = b"\r\n"
_NEXT_PLAIN_LINE = re.compile(_CRLF + _PLAIN_LINE.pattern)
# The Docker CLI sends 32 KiB at a time. One match passes over a block of those, and reads nothing but their lines.
_RUN_OF_USUAL_CHUNKS = re.compile(rb"(?:\r\n8000\r\n.{32768})+", re.DOTALL)


def forward_sized(source: socket.socket, sink: socket.socket, received: bytes, length: int) -> None:
    sink.sendall(received[:length])
    with contextlib.closing(SocketCopy(source, sink)) as socket_copy:
        socket_copy.copy(max(0, length - len(received)))


def forward_chunked(source: socket.socket, sink: socket.socket, received: bytes) -> None:
    """Plain chunks go on in blocks, because h11 would hand them over one by one. It takes over at any other line."""
    try:
        with contextlib.closing(UploadBuffer(source, sink, received)) as buffer:
            _forward_plain_chunks(buffer)
            rest = bytes(buffer.unsent)
        _reframe(source, sink, rest)
    except (EOFError, h11.RemoteProtocolError):
        # The engine's answer then says that the archive was cut short.
        sink.shutdown(socket.SHUT_WR)


def _forward_plain_chunks(buffer: UploadBuffer) -> None:
    """Leave unsent what has been received from the first other line on."""
    while _may_be_a_partial_line(buffer.unsent):
        buffer.receive()
    line = _PLAIN_LINE.match(buffer.unsent)
    if not line:
        return
    payload_end = line.end() + int(line[1], 16)
    while True:
        block = buffer.unsent
        if run := _RUN_OF_USUAL_CHUNKS.match(block, payload_end):
            payload_end = run.end()
        while line := _NEXT_PLAIN_LINE.match(block, payload_end):
            payload_end = line.end() + int(line[1], 16)
        buffer.send(payload_end)
        if rest := block[payload_end:]:
            if not _CRLF.startswith(rest[: len(_CRLF)]):
                raise EOFError
            if not _may_be_a_partial_line(rest[len(_CRLF) :]):
                buffer.send(len(_CRLF))
                return
        let_more_gather(len(block))
        payload_end = max(0, payload_end - len(block))
        buffer.receive()


def _may_be_a_partial_line(received: memoryview) -> bool:
    return len(received) < _LONGEST_PLAIN_LINE and b"\n" not in bytes(received)


def _reframe(source: socket.socket, sink: socket.socket, received: bytes) -> None:
    parser = h11.Connection(h11.SERVER)
    parser.receive_data(_CHUNKED_REQUEST + received)
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Data):
            sink.sendall(b"%x\r\n%b\r\n" % (len(event.data), event.data))
        elif event is h11.NEED_DATA:
            parser.receive_data(source.recv(READ_SIZE))
    sink.sendall(b"0\r\n\r\n")
