"""Containers of the pool. The warden starts them, and until it has, they are to the engine merely created."""

from __future__ import annotations

import contextlib
import json
import select
import socket
import weakref
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from .._access.pool.claims import STARTING, WAITING, Book, claims_path, read_book
from .._base.cdi_names import QUEUE_LABEL, Wish, own_wish
from .._base.errors import GpugateError
from .policy.calls import Call
from .policy.containers import stored_devices
from .policy.refusal import Refusal
from .policy.settings import Settings
from .relay.engine import Engine, Reply, error_reply, own_reply
from .warden import ask_warden

_ATTACH = "/containers/{name}/attach"
_STOP, _KILL, _PRUNE = "/containers/{name}/stop", "/containers/{name}/kill", "/containers/prune"
_WAIT, _LOGS = "/containers/{name}/wait", "/containers/{name}/logs"
QUEUE_PATHS = frozenset({_ATTACH, _STOP, _KILL, _PRUNE, _WAIT, _LOGS})

_ENDING_SIGNALS = frozenset({"", "KILL", "9", "TERM", "15", "INT", "2", "QUIT", "3"})
_POLL_MILLISECONDS = 100
_START_SECONDS = 3600.0

# The clients that are attached, by the container as they named it. A start names it in the same way.
_attached: weakref.WeakValueDictionary[str, socket.socket] = weakref.WeakValueDictionary()


class PoolCalls:
    """Serves one client."""

    def __init__(self, engine: Engine, client: socket.socket, uid: int, account: Callable[[Settings], str]) -> None:
        self._engine, self._client, self._uid, self._account = engine, client, uid, account

    def start(
        self, call: Call, container: dict[str, Any], wish: Wish, settings: Settings, judge: Callable[[], object]
    ) -> Reply:
        """`judge` may refuse. The engine is never asked from here, or a start could slip past the end of its claim."""
        is_running, is_restart = container["State"]["Running"], call.route.path.endswith("/restart")
        if is_running and not is_restart:
            return own_reply(HTTPStatus.NOT_MODIFIED)
        restart = dict(call.query) if is_restart else None
        caller = {"uid": self._uid, "account": self._account(settings)}
        try:
            judge()
            answer = ask_warden(settings, "start", _START_SECONDS, container=container["Id"], restart=restart, **caller)
        except Refusal:
            # As the engine does when a start fails. The CLI waits for it.
            is_queued = self._is_queued(container["Id"], settings, (WAITING,))
            if (wish.removes or container["HostConfig"].get("AutoRemove")) and not (is_running or is_queued):
                target = b"/containers/%b?v=1&force=1" % container["Id"].encode()
                self._engine.ask(settings.engine_socket, "DELETE", target)
            raise
        if answer["state"] == "failed":
            return error_reply(HTTPStatus.INTERNAL_SERVER_ERROR, answer["error"])
        watcher = _attached.get(call.name)
        is_watched = watcher is not None and watcher.fileno() >= 0
        # An attached client would never learn that the container has left the queue, unless its start fails.
        if answer["state"] == "queued" and (is_watched or not wish.queues):
            self._await_turn(container["Id"], settings)
            if reason := current_book(settings).left.get(container["Id"]):
                raise Refusal(f"this container has left the queue: {reason}.", HTTPStatus.CONFLICT.value)
        return own_reply(HTTPStatus.NO_CONTENT)

    def rename(self, call: Call, settings: Settings) -> Call | Reply:
        """The book shows names, so the warden is told."""
        container = self._engine.look_up(settings.engine_socket, f"/containers/{call.name}/json")[1]
        if container is None or not own_wish(stored_devices(container)):
            return call
        reply = self._engine.ask(settings.engine_socket, "POST", call._replace(name=container["Id"]).target)
        if reply.head.status_code == HTTPStatus.NO_CONTENT:
            with contextlib.suppress(Refusal):
                ask_warden(settings, "renamed", container=container["Id"])
        return reply

    def mind_the_queue(self, call: Call, settings: Settings) -> Call | Reply:
        """For a call to one of QUEUE_PATHS. Return the call to go on with, or the answer."""
        path, query = call.route.path, dict(call.query)
        if path == _ATTACH:
            _attached[call.name] = self._client
        if path == _ATTACH or not _acts_at_once(path, query):
            return call
        if not any(c.repo == settings.repo and c.state in (WAITING, STARTING) for c in current_book(settings).claims):
            return call
        if path == _PRUNE:
            return call._replace(query=[("filters", _sparing_the_queue(query.get("filters", "")))])
        container = self._engine.look_up(settings.engine_socket, f"/containers/{call.name}/json")[1]
        if container is None or container["State"]["Running"]:
            return call
        if path in (_WAIT, _LOGS):
            self._await_turn(container["Id"], settings)
            return call
        while self._is_queued(container["Id"], settings):
            if ask_warden(settings, "leave", container=container["Id"], account=self._account(settings)):
                return own_reply(HTTPStatus.NO_CONTENT)
            self._pause()
        return call

    def _await_turn(self, container_id: str, settings: Settings) -> None:
        while self._is_queued(container_id, settings):
            self._pause()

    def _is_queued(self, container_id: str, settings: Settings, states: tuple[str, ...] = (WAITING, STARTING)) -> bool:
        claim = current_book(settings).find(settings.repo, container_id)
        return claim is not None and claim.state in states

    def _pause(self) -> None:
        hangup = select.poll()
        hangup.register(self._client, select.POLLHUP)
        if hangup.poll(_POLL_MILLISECONDS):
            raise ConnectionAbortedError


def current_book(settings: Settings) -> Book:
    """Containers that have nothing to do with the pool must not suffer for a damaged book."""
    try:
        return read_book(claims_path(settings.grants_path))
    except GpugateError:
        return Book()


def _acts_at_once(path: str, query: dict[str, str]) -> bool:
    """Tell whether the engine would take a container in the queue for one that has ended."""
    if path == _WAIT:
        return query.get("condition", "") in ("", "not-running")
    if path == _LOGS:
        return query.get("follow", "").lower() not in ("", "0", "no", "false", "none")
    return path != _KILL or query.get("signal", "").upper().removeprefix("SIG") in _ENDING_SIGNALS


def _sparing_the_queue(filters: str) -> str:
    with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
        given = json.loads(filters or "{}")
        # The engine spares only a container that has all of these labels.
        if not given.get("label!"):
            is_old_form = any(isinstance(values, list) for values in given.values())
            spared = [QUEUE_LABEL] if is_old_form else {QUEUE_LABEL: True}
            return json.dumps({**given, "label!": spared}, ensure_ascii=False)
    raise Refusal("a prune with these filters would remove the containers in the queue. Leave out `label!`, or wait.")
