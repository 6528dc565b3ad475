"""Copying bytes from one blocking socket to another, inside the kernel while they come in bulk."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import socket
import sys
import time

READ_SIZE = 64 * 1024

_UNTIL_CLOSED = sys.maxsize
_BULK_BYTES = 16 * 1024
_PIPE_BYTES = 256 * 1024
_SEND_BUFFER_BYTES = 1024 * 1024
_QUIET_MS = 200
_GATHER_SECONDS = 0.0001


class SocketCopy:
    """It holds a pipe only during bulk, because all root processes on the host share one allowance of pipe buffers."""

    def __init__(self, source: socket.socket, sink: socket.socket) -> None:
        self._source = source
        self._sink = sink
        self._readable = select.poll()
        self._readable.register(source, select.POLLIN)
        self._pipe: tuple[int, int] | None = None

    def copy(self, count: int = _UNTIL_CLOSED) -> None:
        """Copy `count` bytes, or fewer if the source ends."""
        while count:
            moved = self._splice(count, *self._pipe) if self._pipe else self._read_and_write(count)
            if not moved:
                return
            count -= moved

    def close(self) -> None:
        pipe, self._pipe = self._pipe, None
        for descriptor in pipe or ():
            os.close(descriptor)

    def _read_and_write(self, most: int) -> int:
        data = self._source.recv(min(most, READ_SIZE))
        self._sink.sendall(data)
        if len(data) >= _BULK_BYTES and hasattr(os, "splice"):
            # The pipe is only for speed, so the copy goes on without it, or with a small one.
            with contextlib.suppress(OSError):
                self._pipe = os.pipe()
                fcntl.fcntl(self._pipe[1], fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            # Bulk data may run ahead of its reader. The kernel quietly grants less where its limit is lower.
            self._sink.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        return len(data)

    def _splice(self, most: int, outlet: int, inlet: int) -> int:
        if not self._readable.poll(_QUIET_MS):
            self.close()
            return self._read_and_write(most)
        moved = in_pipe = os.splice(self._source.fileno(), inlet, min(most, _PIPE_BYTES))
        while in_pipe:
            in_pipe -= os.splice(outlet, self._sink.fileno(), in_pipe)
        let_more_gather(moved)
        return moved


def copy_to_end(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.closing(SocketCopy(source, sink)) as socket_copy:
        socket_copy.copy()


def let_more_gather(last_read: int) -> None:
    """Go writes each 32 KiB of an archive in three pieces. Waking for every piece costs more than moving them all."""
    if last_read < READ_SIZE:
        time.sleep(_GATHER_SECONDS)
