"""Moving opaque bytes between two blocking sockets, so that each end sees what it would on a direct connection."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import sys
import threading
from typing import Callable

READ_SIZE = 64 * 1024

_UNTIL_CLOSED = sys.maxsize
_BURST_BYTES = 16 * 1024
_BURST_PAUSE_MS = 200
_SPLICE_BYTES = 1024 * 1024


def copy(source: socket.socket, sink: socket.socket, count: int = _UNTIL_CLOSED) -> None:
    """Copy `count` bytes, or fewer if the source ends."""
    while count and (data := source.recv(min(count, READ_SIZE))):
        sink.sendall(data)
        count -= len(data)
        bursting = len(data) >= _BURST_BYTES
        del data  # A quiet stream holds no buffer.
        if bursting and hasattr(os, "splice"):
            count -= _splice_burst(source, sink, count)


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


def _splice_burst(source: socket.socket, sink: socket.socket, count: int) -> int:
    """Move bytes inside the kernel for as long as they keep coming, and return how many.

    The pipe lasts only for the burst, because every root process on the host shares one allowance of pipe buffers.
    """
    readable = select.poll()
    readable.register(source, select.POLLIN)
    outlet, inlet = os.pipe()
    moved = 0
    try:
        while moved < count and readable.poll(_BURST_PAUSE_MS):
            in_pipe = os.splice(source.fileno(), inlet, min(count - moved, _SPLICE_BYTES))
            if not in_pipe:
                break
            moved += in_pipe
            while in_pipe:
                in_pipe -= os.splice(outlet, sink.fileno(), in_pipe)
    finally:
        os.close(outlet)
        os.close(inlet)
    return moved
