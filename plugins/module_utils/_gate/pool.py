"""Calls about containers of the pool. The warden starts them, and until it has, they are in the queue."""

from __future__ import annotations

import contextlib
import select
import socket
import weakref
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from .._access.pool.claims import ABANDONED, WAITING
from .._base.wishes import Wish, own_wish
from .policy.calls import Call
from .policy.containers import stored_devices
from .policy.refusal import Refusal
from .policy.schema import encode
from .policy.settings import Settings
from .relay.engine import Clearance, Engine, Outcome, Postponed, Reply, error_reply, own_reply
from .waiting import NextRun, QueueWatch, has_ever_run
from .warden import WardenDown, ask_warden

_ENDING_SIGNALS = frozenset({"", "KILL", "9", "TERM", "15", "INT", "2", "QUIT", "3"})
_RETRY_MILLISECONDS = 100
_START_SECONDS = 3600.0
# What Docker's own clients exit with, where the fault is not the job's.
_NO_RUN = 125

# The clients that are attached, by the container as they named it. A start names it in the same way.
_attached: weakref.WeakValueDictionary[str, socket.socket] = weakref.WeakValueDictionary()
# The clients whose start of an attended container has yet to be answered, with the container's ID.
_attending: dict[socket.socket, str] = {}


class PoolCalls:
    """Serves one client. `count_as_stream` is for a request that may last, and refuses if there are too many."""

    def __init__(
        self, watch: QueueWatch, engine: Engine, client: socket.socket, count_as_stream: Callable[[], None]
    ) -> None:
        self._watch, self._engine, self._client, self._count_as_stream = watch, engine, client, count_as_stream

    def note_attachment(self, call: Call) -> None:
        _attached[call.name] = self._client

    def start(
        self,
        call: Call,
        container: dict[str, Any],
        wish: Wish,
        caller: dict[str, Any],
        settings: Settings,
        judge: Callable[[], object],
    ) -> Outcome:
        """`judge` may refuse. The engine is never asked from here, or a start could slip past the end of its claim."""
        if not wish.is_attended:
            return self._start(call, container, wish, caller, settings, judge)
        _attending[self._client] = container["Id"]
        try:
            outcome = self._start(call, container, wish, caller, settings, judge)
            return outcome.resume() if isinstance(outcome, Postponed) else outcome
        finally:
            del _attending[self._client]
            if self._is_waiting(container["Id"], settings):
                with contextlib.suppress(Refusal):
                    _dequeue_if_abandoned(container["Id"], settings)

    def require_attendance(self, container: dict[str, Any], settings: Settings) -> None:
        """The warden asks before each turn, so this also catches a wait that ended with the gate or the boot."""
        wish = own_wish(stored_devices(container))
        if wish and wish.is_attended and _dequeue_if_abandoned(container["Id"], settings):
            raise Refusal(f"{ABANDONED}.")

    def _start(
        self,
        call: Call,
        container: dict[str, Any],
        wish: Wish,
        caller: dict[str, Any],
        settings: Settings,
        judge: Callable[[], object],
    ) -> Outcome:
        is_running, is_restart = container["State"]["Running"], call.route.path.endswith("/restart")
        if is_running and not is_restart:
            return own_reply(HTTPStatus.NOT_MODIFIED)
        restart = dict(call.query) if is_restart else None
        attached = _attached.get(call.name)
        # An attached client would never learn that the container has left the queue, unless its start fails.
        awaits_turn = not wish.queues or wish.is_attended or (attached is not None and attached.fileno() >= 0)
        try:
            if wish.queues and awaits_turn:
                self._count_as_stream()
            judge()
            answer = ask_warden(settings, "start", _START_SECONDS, container=container["Id"], restart=restart, **caller)
        except Refusal:
            # As the engine does when a start fails. The CLI waits for it.
            is_removed = wish.removes or container["HostConfig"].get("AutoRemove")
            if is_removed and not is_running and not self._is_waiting(container["Id"], settings):
                target = b"/containers/%b?v=1&force=1" % container["Id"].encode()
                self._engine.ask(settings.engine_socket, "DELETE", target)
            raise
        if answer["state"] == "failed":
            return error_reply(HTTPStatus.INTERNAL_SERVER_ERROR, answer["error"])
        if answer["state"] == "queued" and awaits_turn:
            return Postponed(partial(_answer_start, self._next_run(container, settings)))
        return own_reply(HTTPStatus.NO_CONTENT)

    def await_borrowers(self, container_id: str, settings: Settings) -> None:
        """Return once the lent cards that the container is to start on are its repo's again."""
        want = partial(ask_warden, settings, "want", container=container_id)
        try:
            if not want():
                while not want():
                    self._pause()
                # The engine has yet to read that the names resolve again.
                self._pause()
        except WardenDown:
            if any(claim.wish.preemptible for claim in self._watch.current(settings).book.holding):
                raise

    def wait(self, call: Call, settings: Settings) -> Outcome:
        container, wish = self._pooled(call, settings)
        is_running = bool(wish and container["State"]["Running"])
        if wish is None or (is_running and not wish.preemptible):
            return Clearance(call)
        place, condition = self._watch.current(settings).place(container["Id"]), call.parameter("condition")
        if condition in ("", "not-running"):
            if is_running or place.is_queued or place.reason or (wish.queues and not has_ever_run(container)):
                return Postponed(partial(_answer_wait, self._next_run(container, settings)))
        elif condition in ("next-exit", "removed") and (place.is_queued or wish.queues):
            run = self._next_run(container, settings)
            answer = partial(_answer_early_wait, run, not place.is_queued, condition == "removed")
            return Postponed(answer, is_acknowledged=True)
        return Clearance(call)

    def logs(self, call: Call, settings: Settings) -> Outcome:
        if not call.is_set("follow"):
            return Clearance(call)
        container, wish = self._pooled(call, settings)
        if wish is None or container["State"]["Running"]:
            return Clearance(call)
        return Postponed(partial(_follow_logs, self._next_run(container, settings), call))

    def leave_queue(self, call: Call, container: dict[str, Any], account: str, settings: Settings) -> bool:
        """Return whether a stop or a kill has taken the container out of the queue, and so needs no engine."""
        signal = call.parameter("signal").upper().removeprefix("SIG")
        ends = call.route.path.endswith("/stop") or (call.route.path.endswith("/kill") and signal in _ENDING_SIGNALS)
        if not (ends and (wish := own_wish(stored_devices(container)))):
            return False
        if container["State"]["Running"]:
            # One that is giving up its card must not queue again.
            if wish.preemptible:
                with contextlib.suppress(WardenDown):
                    ask_warden(settings, "leave", container=container["Id"], account=account)
            return False
        # The warden says no while a start is under way.
        while container["Id"] in self._watch.current(settings).entries:
            if ask_warden(settings, "leave", container=container["Id"], account=account):
                return True
            self._pause()
        return False

    def rename(self, call: Call, settings: Settings) -> Outcome:
        """The book shows names, so the warden is told."""
        container, wish = self._pooled(call, settings)
        if wish is None:
            return Clearance(call)
        reply = self._engine.ask(settings.engine_socket, "POST", call._replace(name=container["Id"]).target)
        if reply.head.status_code == HTTPStatus.NO_CONTENT:
            with contextlib.suppress(Refusal):
                ask_warden(settings, "renamed", container=container["Id"])
        return reply

    def _pause(self) -> None:
        hangup = select.poll()
        hangup.register(self._client, select.POLLHUP)
        if hangup.poll(_RETRY_MILLISECONDS):
            raise ConnectionAbortedError

    def _pooled(self, call: Call, settings: Settings) -> tuple[dict[str, Any], Wish | None]:
        container = self._engine.look_up(settings.engine_socket, f"/containers/{call.name}/json")[1]
        return container, own_wish(stored_devices(container)) if container else None

    def _is_waiting(self, container_id: str, settings: Settings) -> bool:
        entry = self._watch.current(settings).entries.get(container_id)
        return entry is not None and entry.state == WAITING

    def _next_run(self, container: dict[str, Any], settings: Settings) -> NextRun:
        return NextRun(container, self._watch, settings, self._engine, self._client)


def _dequeue_if_abandoned(container_id: str, settings: Settings) -> bool:
    if container_id in _attending.copy().values():
        return False
    ask_warden(settings, "leave", container=container_id, account="")
    return True


def _answer_start(run: NextRun) -> Reply:
    run.await_start()
    return own_reply(HTTPStatus.NO_CONTENT)


def _follow_logs(run: NextRun, call: Call) -> Clearance:
    run.await_departure()
    return Clearance(call)


def _answer_wait(run: NextRun) -> Reply:
    """`docker wait` overlooks an error in the body, so the status is held back until it is known."""
    return own_reply(HTTPStatus.OK, encode({"StatusCode": run.await_exit(may_yet_join=False)}))


def _answer_early_wait(run: NextRun, may_yet_join: bool, awaits_removal: bool) -> Reply:
    """Its client starts the container only once it has a status, so an error can only go in the body."""
    try:
        code = run.await_exit(may_yet_join)
    except Refusal as refusal:
        return own_reply(HTTPStatus.OK, encode({"StatusCode": _NO_RUN, "Error": {"Message": f"gpugate: {refusal}"}}))
    if awaits_removal:
        run.await_removal()
    return own_reply(HTTPStatus.OK, encode({"StatusCode": code}))
