"""Copying bytes between sockets, and ending the two directions of a stream as each side expects."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import socket
import sys
import threading
import time
from typing import Callable

READ_SIZE = 64 * 1024

_UNTIL_CLOSED = sys.maxsize
_BULK_BYTES = 16 * 1024
_PIPE_BYTES = 256 * 1024
_SEND_BUFFER_BYTES = 1024 * 1024
_QUIET_MS = 200
_GATHER_SECONDS = 0.0001


class PollableEvent:
    def __init__(self) -> None:
        self._outlet, self._inlet = socket.socketpair()
        self.is_set = False

    def set(self) -> None:
        if not self.is_set:
            self.is_set = True
            # A socket whose peer has closed stays ready for every waiter.
            self._inlet.close()

    def fileno(self) -> int:
        return self._outlet.fileno()

    def close(self) -> None:
        self.set()
        self._outlet.close()


class SocketCopy:
    """It holds a pipe only during bulk, because all root processes on the host share one allowance of pipe buffers."""

    def __init__(self, source: socket.socket, sink: socket.socket) -> None:
        self._source = source
        self._sink = sink
        self._events = select.poll()
        self._events.register(source, select.POLLIN)
        self._pipe: tuple[int, int] | None = None

    def copy(self, count: int = _UNTIL_CLOSED) -> None:
        """Copy `count` bytes, or fewer if the source ends."""
        while count:
            moved = self._splice(count, *self._pipe) if self._pipe else self._read_and_write(count)
            if not moved:
                return
            count -= moved

    def heed_sink(self) -> None:
        """For a sink whose input means nothing, and whose half-close asks the source to stop."""
        self._events.register(self._sink, select.POLLIN)

    def await_source(self, milliseconds: int | None = None) -> bool:
        while ready := dict(self._events.poll(milliseconds)):
            if ready.get(self._sink.fileno(), 0) & select.POLLHUP:
                raise ConnectionAbortedError
            if self._sink.fileno() in ready and not self._sink.recv(READ_SIZE):
                shut_down(self._source, socket.SHUT_WR)
                self._events.modify(self._sink, select.POLLHUP)
            if self._source.fileno() in ready:
                return True
        return False

    def close(self) -> None:
        pipe, self._pipe = self._pipe, None
        for descriptor in pipe or ():
            os.close(descriptor)

    def _read_and_write(self, most: int) -> int:
        # A silent stream holds no buffer.
        self.await_source()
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
        if not self.await_source(_QUIET_MS):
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


def discard(source: socket.socket) -> None:
    while source.recv(READ_SIZE):
        pass


def run_both_ways(
    client: socket.socket, engine: socket.socket, upstream: Callable[[], None], downstream: Callable[[], None]
) -> None:
    """Run the two directions of a connection side by side until both are over."""
    helper = threading.Thread(target=_run_one_way, args=(upstream, client, engine), daemon=True)
    helper.start()
    _run_one_way(downstream, engine, client)
    helper.join()


def tunnel(
    client: socket.socket,
    engine: socket.socket,
    early: bytes,
    copy_input: Callable[[socket.socket, socket.socket], None],
    is_expelled: Callable[[], bool],
) -> None:
    """The end of its input would end a container, so the gate stays attached in the place of an expelled client."""
    output_ended = threading.Event()

    def upstream() -> None:
        try:
            if early:
                engine.sendall(early)
            copy_input(client, engine)
        finally:
            if is_expelled():
                output_ended.wait()

    def downstream() -> None:
        try:
            copy_to_end(engine, client)
        except OSError:
            if not is_expelled():
                raise
            discard(engine)
        finally:
            output_ended.set()

    if not early:
        # The client of a container in the queue may be silent for days, and needs no second thread until then.
        either = select.poll()
        either.register(client, select.POLLIN)
        either.register(engine, select.POLLIN)
        either.poll()
    run_both_ways(client, engine, upstream, downstream)


def shut_down(connection: socket.socket, how: int) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(how)


def _run_one_way(move: Callable[[], None], source: socket.socket, sink: socket.socket) -> None:
    try:
        move()
    except OSError:
        # Nobody is listening. Let the writer find that out, as it would with no gate between them.
        shut_down(source, socket.SHUT_RD)
    finally:
        shut_down(sink, socket.SHUT_WR)
    # The end of input is only a half-close: output flows on until the source has gone altogether.
    hangup = select.poll()
    hangup.register(source, select.POLLHUP)
    hangup.poll()
    shut_down(sink, socket.SHUT_RDWR)
