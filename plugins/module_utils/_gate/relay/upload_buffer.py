"""Passing on bytes that the gate has to look at, with one copy and not two.

They are read into a file in memory, and `sendfile` lends the sink that file's pages. Writing to a page that is on
loan would change what the engine reads after the gate has checked it, so the ring never catches up with the engine.
"""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import socket
import struct
import termios
import time

_BLOCK_BYTES = 256 * 1024
_BLOCKS_ON_LOAN = 3
_OUTPUT_QUEUE = struct.Struct("i")
_RETRY_SECONDS = 0.005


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
