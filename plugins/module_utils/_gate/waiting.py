"""Waiting for a container in the queue, which to the engine is merely one that does not run.

One thread watches the book for all who wait. The book only says when to look: whether a job ran is the engine's word.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import threading
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

from .._access.pool.claims import STARTING, WAITING, Book, Claim, claims_path, read_book
from .._base.codec import DamagedError
from .._base.errors import GpugateError
from .._base.wishes import own_wish
from .policy.containers import stored_devices
from .policy.refusal import Refusal
from .policy.settings import Settings
from .relay.engine import Answer, Engine
from .relay.streams import PollableEvent

_LOOK_SECONDS = 0.1
# However long the book and however often it changes, reading it leaves most of the gate's time to requests.
_REST_PER_SECOND_READ = 4
_NEVER = "0001-"


class Place(NamedTuple):
    """What the book says of one container."""

    is_queued: bool
    # Why it left the queue without a start. The book keeps only the latest reasons.
    reason: str
    damage: str


class RepoQueue(NamedTuple):
    book: Book
    # By container ID
    entries: Mapping[str, Claim]
    # Why the book cannot be read. It is then empty.
    damage: str = ""
    has_file: bool = True

    def place(self, container_id: str) -> Place:
        return Place(container_id in self.entries, self.book.left.get(container_id, ""), self.damage)


class QueueWatch:
    """A gate's one reader of the book."""

    def __init__(self) -> None:
        self._reading = threading.Lock()
        self._latest: tuple[object, RepoQueue] | None = None
        self._enrolling = threading.Lock()
        self._waiters: dict[PollableEvent, tuple[str, Place]] = {}
        self._is_watched = False

    def current(self, settings: Settings) -> RepoQueue:
        """Costs one stat, unless the book has changed."""
        path = claims_path(settings.ledger_path)
        with self._reading:
            stamp = None
            with contextlib.suppress(OSError):
                status = os.stat(path)
                stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
            if self._latest is None or self._latest[0] != stamp:
                try:
                    self._latest = stamp, _of_repo(read_book(path), settings.repo, has_file=stamp is not None)
                except DamagedError as error:
                    self._latest = stamp, RepoQueue(Book(), {}, str(error))
                except GpugateError as shortage:
                    return self._latest[1] if self._latest else RepoQueue(Book(), {}, str(shortage))
            return self._latest[1]

    def await_change(
        self, container_id: str, place: Place, settings: Settings, client: socket.socket, *others: socket.socket
    ) -> None:
        """Return once the container is no longer at `place`, or one of the `others` has something to read."""
        with contextlib.closing(PollableEvent()) as change:
            try:
                with self._enrolling:
                    self._waiters[change] = container_id, place
                    if not self._is_watched:
                        threading.Thread(target=self._watch, args=(settings,), daemon=True).start()
                        self._is_watched = True
                _await_readable(client, change, *others)
            finally:
                with self._enrolling:
                    del self._waiters[change]

    def _watch(self, settings: Settings) -> None:
        while True:
            began = time.thread_time()
            with self._enrolling:
                waiters = list(self._waiters.items())
                if not waiters:
                    self._is_watched = False
                    return
            # Read after the waiters were listed, so it is no older than what any of them saw.
            queue = self.current(settings)
            moved = [change for change, (container_id, place) in waiters if queue.place(container_id) != place]
            with self._enrolling:
                for change in self._waiters.keys() & moved:
                    change.set()
            time.sleep(max(_LOOK_SECONDS, _REST_PER_SECOND_READ * (time.thread_time() - began)))


def _of_repo(book: Book, repo: str, has_file: bool) -> RepoQueue:
    entries = {
        claim.id: claim
        for claim in book.claims
        if claim.repo == repo and (claim.state in (WAITING, STARTING) or claim.returns)
    }
    return RepoQueue(book, entries, has_file=has_file)


def _await_readable(client: socket.socket, *sources: socket.socket | PollableEvent) -> None:
    events = select.poll()
    events.register(client, select.POLLHUP)
    for source in sources:
        events.register(source, select.POLLIN)
    if client.fileno() in dict(events.poll()):
        raise ConnectionAbortedError


def has_ever_run(container: dict[str, Any]) -> bool:
    return not container["State"]["StartedAt"].startswith(_NEVER)


class NextRun:
    """One client's wait for the run of a container that is still to come."""

    def __init__(
        self, container: dict[str, Any], watch: QueueWatch, settings: Settings, engine: Engine, client: socket.socket
    ) -> None:
        self._watch, self._settings, self._engine, self._client = watch, settings, engine, client
        self._id: str = container["Id"]
        # A short job may be over before the book says that it has started.
        entry = watch.current(settings).entries.get(self._id)
        self._last_start: str = (entry and entry.last_start) or container["State"]["StartedAt"]
        self._since = 1.0 if self._last_start.startswith(_NEVER) else time.time()
        self._old_reason = self._place().reason
        wish = own_wish(stored_devices(container))
        self._may_return = bool(wish and wish.preemptible)
        if self._may_return and container["State"]["Running"]:
            # The run that is under way may be its last.
            self._last_start = _NEVER

    def await_departure(self) -> Place:
        while (place := self._place()).is_queued:
            self._engine.close()
            self._watch.await_change(self._id, place, self._settings, self._client)
        return place

    def await_start(self) -> None:
        """Refuse if it leaves the queue in any other way."""
        place, state = self.await_departure(), self._state()
        has_started = state["StartedAt"] != self._last_start if state else self._exit_code_on_record() is not None
        if not has_started:
            raise _no_run(place, state)

    def await_exit(self, may_yet_join: bool) -> int:
        """Return its exit code, or refuse. `may_yet_join` is for a wait that comes before the start."""
        code = self._await_one_exit(may_yet_join)
        while self._may_return:
            self.await_departure()
            if (state := self._state()) and state["StartedAt"] == self._last_start:
                break
            code, self._may_return = self._await_one_exit(may_yet_join=False), state is not None
        return code

    def _await_one_exit(self, may_yet_join: bool) -> int:
        while True:
            place = self._place()
            if place.is_queued:
                place, may_yet_join = self.await_departure(), False
            # Asked for before the look, so that no exit falls between the two.
            with contextlib.closing(self._engine):
                ending, state = self._wait_at_the_engine(b"next-exit"), self._state()
                if state is None:
                    if (code := self._exit_code_on_record()) is None:
                        raise _no_run(self._place(), state)
                    return code
                if state["StartedAt"] != self._last_start:
                    self._last_start, is_over = state["StartedAt"], state.get("Restarting") or not state["Running"]
                    return int(state["ExitCode"] if is_over else json.loads(self._finish(ending))["StatusCode"])
                if not may_yet_join or place.damage or place.reason not in ("", self._old_reason):
                    raise _no_run(place, state)
                self._watch.await_change(self._id, place, self._settings, self._client, ending.socket)

    def await_removal(self) -> None:
        self._finish(self._wait_at_the_engine(b"removed"))

    def _place(self) -> Place:
        return self._watch.current(self._settings).place(self._id)

    def _wait_at_the_engine(self, condition: bytes) -> Answer:
        target = b"/containers/%b/wait?condition=%b" % (self._id.encode(), condition)
        return self._engine.begin(self._settings.engine_socket, "POST", target)

    def _finish(self, answer: Answer) -> bytes:
        if not answer.is_complete:
            _await_readable(self._client, answer.socket)
        return answer.finish().body

    def _state(self) -> dict[str, Any] | None:
        with contextlib.closing(Engine()) as engine:
            container = engine.look_up(self._settings.engine_socket, f"/containers/{self._id}/json")[1]
        return dict(container["State"]) if container else None

    def _exit_code_on_record(self) -> int | None:
        """Of a container that has gone. The engine's own wait gives 0 for one that was removed before it ran."""
        filters = quote(json.dumps({"container": [self._id], "event": ["die"]}))
        target = f"/events?since={self._since:.9f}&until={time.time():.9f}&filters={filters}"
        with contextlib.closing(Engine()) as engine:
            reply = engine.ask(self._settings.engine_socket, "GET", target.encode())
        deaths = reply.body.splitlines() if reply.head.status_code == HTTPStatus.OK else []
        return (
            int(json.loads(deaths[-1 if self._may_return else 0])["Actor"]["Attributes"]["exitCode"])
            if deaths
            else None
        )


def _no_run(place: Place, state: dict[str, Any] | None) -> Refusal:
    if state is None:
        message = f"this container has left the queue: {place.reason or 'the container was removed'}."
    elif place.damage:
        message = f"this container has not started, and the queue cannot be read. Tell the operator: {place.damage}"
    elif place.reason:
        message = f"this container has left the queue: {place.reason}."
    else:
        failure = f" Its last start failed: {state['Error'].rstrip('.')}." if state.get("Error") else ""
        message = f"this container has not started, and is not in the queue.{failure} `docker start` queues it."
    return Refusal(message, HTTPStatus.CONFLICT.value)
