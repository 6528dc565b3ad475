"""Accepting connections. Each gets a thread, so that its code reads top to bottom and blocks nobody else."""

from __future__ import annotations

import contextlib
import select
import socket
import threading
import time

from .journal import Journal
from .policy.refusal import MAX_CONNECTIONS, MAX_STREAMS, Refusal
from .relay.client import error_response
from .session import Session, SharedState, StreamLimit
from .settings_file import SettingsFile
from .workspace import disk_room

# Connections over the limit that may be waiting for their refusal. Any more are told at once, unread and unlogged.
_MOST_TURNED_AWAY = 32
_SHORTAGE_PAUSE_SECONDS = 0.1
_LINGER_SECONDS = 60
_RELEASE_SECONDS = 1
_ROLL_CALL_SECONDS = 1.0


class Server:
    def __init__(
        self,
        listener: socket.socket,
        settings: SettingsFile,
        journal: Journal,
        most_connections: int = MAX_CONNECTIONS,
        most_streams: int = MAX_STREAMS,
        folders_deadline: float = 0,
    ) -> None:
        self._listener = listener
        self._settings = settings
        self._journal = journal
        self._most_connections = most_connections
        self._shared = SharedState(settings, journal, StreamLimit(most_streams), folders_deadline)
        self._retiring = self._shared.retiring
        self._changed = threading.Condition()
        self._served: set[socket.socket] = set()
        self._turned_away: set[socket.socket] = set()
        self._sessions: dict[socket.socket, Session] = {}

    def serve(self) -> None:
        """Accept until `retire` is called, then return once the last connection has ended."""
        # During a reload two processes wait on this socket, and only one of them wins each connection.
        self._listener.setblocking(False)
        has_ended = threading.Event()
        threading.Thread(target=self._call_the_roll, args=(has_ended,), daemon=True).start()
        events = select.poll()
        events.register(self._listener, select.POLLIN)
        events.register(self._retiring, select.POLLIN)
        while events.poll() and not self._retiring.is_set:
            try:
                self._dispatch(self._listener.accept()[0])
            except (BlockingIOError, ConnectionError):
                continue
            except (OSError, RuntimeError) as error:
                # Out of descriptors or threads. The streams that are open matter more than this connection.
                self._journal.log("error", message=f"Cannot take a connection: {error}")
                time.sleep(_SHORTAGE_PAUSE_SECONDS)
        self._listener.close()
        with self._changed:
            while not self._changed.wait_for(lambda: not self._served and not self._turned_away, _LINGER_SECONDS):
                self._abandon_departed()
        has_ended.set()
        self._retiring.close()

    def retire(self) -> None:
        self._retiring.set()

    def _call_the_roll(self, has_ended: threading.Event) -> None:
        while not has_ended.wait(_ROLL_CALL_SECONDS):
            # Settings that cannot be read remove nobody.
            with contextlib.suppress(Refusal):
                settings = self._settings.current()
                with self._changed:
                    for session in self._sessions.values():
                        session.expel_stranger(settings)
                    is_filling = any(session.fills_disk for session in self._sessions.values())
                if is_filling and (room := disk_room(settings)) and room.is_running_out:
                    with self._changed:
                        for session in (each for each in self._sessions.values() if each.fills_disk):
                            session.end_for_lack_of(room)

    def _dispatch(self, connection: socket.socket) -> None:
        with self._changed:
            if not self._has_room() and (self._abandon_departed() | self._dismiss_idle()):
                self._changed.wait_for(self._has_room, _RELEASE_SECONDS)
            if self._has_room():
                pool = self._served
            elif len(self._turned_away) < _MOST_TURNED_AWAY:
                pool = self._turned_away
            else:
                with connection, contextlib.suppress(OSError):
                    connection.send(error_response(429, str(self._crowded())), socket.MSG_DONTWAIT)
                return
            pool.add(connection)
        try:
            threading.Thread(target=self._attend, args=(connection, pool), daemon=True).start()
        except RuntimeError:
            self._release(connection, pool)
            raise

    def _has_room(self) -> bool:
        return len(self._served) < self._most_connections

    def _abandon_departed(self) -> bool:
        """End the sessions that wait on a hung daemon for a client that has gone. Return whether there were any."""
        hangups = select.poll()
        for connection in self._sessions:
            hangups.register(connection, select.POLLHUP)
        departed = dict(hangups.poll(0))
        for connection, session in self._sessions.items():
            if connection.fileno() in departed:
                session.abandon()
        return bool(departed)

    def _dismiss_idle(self) -> bool:
        """A client that streams often keeps a second connection, which it opens again if it needs to."""
        idle = {session: since for session in self._sessions.values() if (since := session.idle_since) is not None}
        if idle:
            min(idle, key=idle.__getitem__).dismiss()
        return bool(idle)

    def _attend(self, connection: socket.socket, pool: set[socket.socket]) -> None:
        try:
            session = Session(connection, self._shared)
            with self._changed:
                self._sessions[connection] = session
            if pool is self._served:
                session.serve()
            else:
                session.turn_away(self._crowded())
        finally:
            self._release(connection, pool)

    def _release(self, connection: socket.socket, pool: set[socket.socket]) -> None:
        with self._changed:
            pool.remove(connection)
            self._sessions.pop(connection, None)
            connection.close()
            self._changed.notify()

    def _crowded(self) -> Refusal:
        return Refusal(
            f"this repo already has {self._most_connections} connections open, which is the limit. "
            "Try again once some requests have been answered.",
            429,
        )
