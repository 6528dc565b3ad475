"""Passing on an archive, with one copy and not two, and not one byte after it.

They are read into a file in memory, and `sendfile` lends the sink that file's pages. Writing to a page that is on
loan would change what the engine reads after the gate has checked it, so the ring never catches up with the engine.

The framing that the engine gets is always the gate's own. So whatever the gate takes for payload is payload to the
engine too, and an upload that breaks off never looks complete.
"""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import re
import socket
import struct
import termios
import time

from .streams import READ_SIZE, SocketCopy, let_more_gather

_BLOCK_BYTES = 256 * 1024
_BLOCKS_ON_LOAN = 3
_OUTPUT_QUEUE = struct.Struct("i")
_RETRY_SECONDS = 0.005

_CHUNKED_REQUEST = b"POST / HTTP/1.1\r\nHost: docker\r\nTransfer-Encoding: chunked\r\n\r\n"
# A chunk's first line exactly as the gate would write it: no padding, no extension, and not the last chunk.
_PLAIN_LINE = re.compile(rb"([1-9a-f][0-9a-f]{0,7})\r\n")
_LONGEST_PLAIN_LINE = 10
_CRLF = b"\r\n"
_NEXT_PLAIN_LINE = re.compile(_CRLF + _PLAIN_LINE.pattern)
# The Docker CLI sends 32 KiB at a time. One match passes over a block of those, and reads nothing but their lines.
_RUN_OF_USUAL_CHUNKS = re.compile(rb"(?:\r\n8000\r\n.{32768})+", re.DOTALL)


class UploadBuffer:
    """`receive` adds to `unsent`, which holds at most one block, and `send` takes from its front."""

    def __init__(
        self, source: socket.socket, sink: socket.socket, received: bytes, block_bytes: int = _BLOCK_BYTES
    ) -> None:
        self._source = source
        self._sink = sink
        self._block_bytes = block_bytes
        self._loan_limit = _BLOCKS_ON_LOAN * block_bytes
        self._on_loan_at_most = 0
        # The other two blocks are the one being read, and what is skipped at the ring's end.
        self._file, self._memory = _allocate(self._loan_limit + 2 * block_bytes)
        self._start = self._end = 0
        self._begin_with(received)
        # The kernel doubles this, so a full sink normally blocks `send` before `receive` has to wait.
        sink.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BLOCK_BYTES)

    @property
    def unsent(self) -> memoryview:
        return self._memory[self._start : self._end]

    def receive(self) -> None:
        """Raise EOFError if the source has ended."""
        # Below the limit no page can be overrun, so there is no need to ask the kernel.
        if self._on_loan_at_most > self._loan_limit:
            self._await_return()
        if self._start + self._block_bytes > len(self._memory):
            self._begin_with(bytes(self.unsent))
        count = self._source.recv_into(self._memory[self._end : self._start + self._block_bytes])
        if not count:
            raise EOFError
        self._end += count

    def send(self, count: int) -> None:
        """Send `count` bytes, or all that are unsent if those are fewer."""
        stop = min(self._start + count, self._end)
        self._on_loan_at_most += stop - self._start
        while self._start < stop:
            if self._file is None:
                self._start += self._sink.send(self._memory[self._start : stop])
            else:
                self._start += os.sendfile(self._sink.fileno(), self._file, self._start, stop - self._start)

    def close(self) -> None:
        """Pages on loan outlive the file."""
        if self._file is not None:
            os.close(self._file)
        self._file, self._memory = None, memoryview(b"")

    def _await_return(self) -> None:
        while (unread := _unread_at_most(self._sink)) > self._loan_limit:
            time.sleep(_RETRY_SECONDS)
        self._on_loan_at_most = unread

    def _begin_with(self, data: bytes) -> None:
        self._start, self._end = 0, len(data)
        self._memory[: len(data)] = data


def _allocate(size: int) -> tuple[int | None, memoryview]:
    """The file is only for speed, and some builds of Python cannot make one."""
    with contextlib.suppress(AttributeError, OSError), contextlib.ExitStack() as undo:
        file = os.memfd_create("gpugate-upload")
        undo.callback(os.close, file)
        os.ftruncate(file, size)
        memory = memoryview(mmap.mmap(file, size))
        undo.pop_all()
        return file, memory
    return None, memoryview(bytearray(size))


def _unread_at_most(sink: socket.socket) -> int:
    """The kernel counts each piece, with its overhead, until the peer has read all of it."""
    answer = fcntl.ioctl(sink.fileno(), termios.TIOCOUTQ, bytes(_OUTPUT_QUEUE.size))
    return int(_OUTPUT_QUEUE.unpack(answer)[0])


# gate.pyz always holds h11, but Ansible loads this file without it to check it.
with contextlib.suppress(ImportError):
    import h11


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
