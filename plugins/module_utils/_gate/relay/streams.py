"""The two directions of a stream, ended so that each side sees what it would on a direct connection."""

from __future__ import annotations

import contextlib
import select
import socket
import threading
from typing import Callable

from .socket_copy import READ_SIZE, copy_to_end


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
