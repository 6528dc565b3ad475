"""One client connection, from its first request to its last."""

from __future__ import annotations

import contextlib
import json
import select
import socket
import threading
import time
import traceback
from dataclasses import dataclass, field

from .._system.disk import Room
from .checks import Checks
from .journal import Journal
from .policy.calls import judge_head
from .policy.refusal import MAX_REQUEST_SECONDS, Refusal
from .policy.routes import Flow, Route, Step
from .policy.schema import encode
from .policy.settings import Settings, is_member, require_member
from .relay.buildkit import copy_build
from .relay.client import Client, Head, error_response
from .relay.engine import Clearance, Engine, EngineError, Postponed, Reply, ResponseTracker, message_head, receive
from .relay.streams import PollableEvent, SocketCopy, copy_to_end, discard, run_both_ways, shut_down, tunnel
from .settings_file import SettingsFile
from .waiting import QueueWatch
from .workspace import await_folders, disk_room

# A client that is between two requests gets this long to send the second to a retiring gate.
_RETIRING_GRACE_MS = 2000
_TURN_AWAY_SECONDS = 1.0
_LONGEST_LOGGED_PATH = 200
_ACKNOWLEDGEMENT = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n"


class StreamLimit:
    def __init__(self, most: int) -> None:
        self._most, self._room = most, threading.BoundedSemaphore(most)

    def enter(self) -> None:
        if not self._room.acquire(blocking=False):
            raise Refusal(
                f"this repo already has {self._most} streams and waits open, which is the limit. "
                "Close some, such as forgotten `docker logs -f`, or queue jobs with `docker run -d`.",
                429,
            )

    def leave(self) -> None:
        self._room.release()


@dataclass(frozen=True)
class SharedState:
    """What all of a gate's sessions use."""

    settings: SettingsFile
    journal: Journal
    streams: StreamLimit
    folders_deadline: float
    retiring: PollableEvent = field(default_factory=PollableEvent)
    queue: QueueWatch = field(default_factory=QueueWatch)


class Session:
    def __init__(self, connection: socket.socket, shared: SharedState) -> None:
        self._client = Client(connection)
        self._engine = Engine()
        uid = self._client.uid
        self._checks = Checks(self._engine, shared.journal, shared.queue, uid, connection, self._count_as_stream)
        self._settings = shared.settings
        self._journal = shared.journal
        self._streams = shared.streams
        self._retiring = shared.retiring
        self._folders_deadline = shared.folders_deadline
        self._idle = select.poll()
        self._idle.register(connection, select.POLLIN)
        self._idle.register(shared.retiring, select.POLLIN)
        # Set while a connection that has served a request waits for another.
        self.idle_since: float | None = None
        # Of the current request
        self._is_stream = False
        self._request: Head | None = None
        self._is_admitted = False
        self._closing = False
        self._responding = False
        self._copy_input = copy_to_end
        self._is_attached = False
        self._is_expelled = False
        self.fills_disk = False

    def serve(self) -> None:
        # An OSError that gets this far means that the client has gone.
        with contextlib.closing(self._engine), contextlib.suppress(OSError):
            try:
                while self._await_request() and self._serve_request():
                    self._end_stream()
                    self.fills_disk = False
                    self._client.next_request()
                    self.idle_since = time.monotonic()
            except Refusal as refusal:
                self._refuse(refusal)
            except EngineError as error:
                self._fail(502, _no_answer(error))
            except ConnectionError:
                return
            except Exception as error:
                # The exception's text may quote the request, so only its type and place are logged.
                places = [f"{frame.f_code.co_name}:{line}" for frame, line in traceback.walk_tb(error.__traceback__)]
                self._journal.log("error", message=type(error).__name__, places=places)
                self._fail(500, "the gate failed on this request. Ask the operator to report what its journal shows.")
            finally:
                self._end_stream()

    def dismiss(self) -> None:
        """End an idle connection. A request that has already come is still served. Another thread calls this."""
        self.idle_since = None
        shut_down(self._client.socket, socket.SHUT_RD)

    def abandon(self) -> None:
        if not (self._is_expelled and self._is_attached):
            self._engine.abandon()

    def expel_stranger(self, settings: Settings) -> None:
        """End the stream of somebody who is no longer a member. Another thread calls this."""
        # Any other connection is refused, with the reason, at its request.
        if self._is_admitted and not (self._is_expelled or is_member(self._client.uid, settings)):
            self._is_expelled = True
            self._journal.log("expelled", uid=self._client.uid)
            shut_down(self._client.socket, socket.SHUT_RDWR)
            self.abandon()

    def end_for_lack_of(self, room: Room) -> None:
        """The engine cancels a pull, a load or a build whose client has gone. Another thread calls this."""
        self.fills_disk = False
        self._journal.log("cut", uid=self._client.uid, message=f"the host's disk {room.describe()}.")
        shut_down(self._client.socket, socket.SHUT_RDWR)
        self._engine.abandon()

    def turn_away(self, refusal: Refusal) -> None:
        with contextlib.suppress(OSError):
            with contextlib.suppress(Refusal):
                self._request = self._client.read_head(_TURN_AWAY_SECONDS)
            self._refuse(refusal)

    def _await_request(self) -> bool:
        self._request, self._is_admitted, self._responding = None, False, False
        if self._client.unparsed:
            return True
        if not self._retiring.is_set:
            self._idle.poll()
        return not self._retiring.is_set or self._client.sends_within(_RETIRING_GRACE_MS)

    def _serve_request(self) -> bool:
        """Return whether the connection can serve another."""
        self.idle_since = None
        request = self._request = self._client.read_head(MAX_REQUEST_SECONDS)
        if request is None:
            return False
        settings = self._settings.current()
        require_member(self._client.uid, settings)
        self._is_admitted = True
        call = judge_head(request.method, request.target, request.headers, settings.translates)
        self._is_attached = call.route.step is Step.ATTACH
        self._client.note_framing(request)
        self._require_room(call.route, settings)
        flow = call.route.flow
        self._closing = self._client.wants_close or self._retiring.is_set or flow in (Flow.STREAM, Flow.UPLOAD)
        if flow is not Flow.REPLY:
            self._count_as_stream()

        body = b"" if flow is Flow.UPLOAD else self._client.read_body()
        # The CLI gives up on its ping sooner than the folders may come.
        if call.route.step is not Step.PING:
            await_folders(settings, self._folders_deadline)
        clearance = self._checks.clear(call, body, settings)
        if isinstance(clearance, Postponed):
            if clearance.is_acknowledged:
                self._responding = True
                self._client.socket.sendall(_ACKNOWLEDGEMENT)
            clearance = clearance.resume()
        if isinstance(clearance, Reply):
            whole = clearance.serialise(closing=True, head_only=request.method == b"HEAD")
            self._client.send_last(clearance.body if self._responding else whole)
            return False
        try:
            return self._forward(clearance, request, settings)
        finally:
            if clearance.afterwards:
                clearance.afterwards()

    def _require_room(self, route: Route, settings: Settings) -> None:
        if not (route.fills_disk or route.step is Step.BUILD) or not (room := disk_room(settings)):
            return
        if room.is_short and route.fills_disk:
            raise Refusal(
                f"the host's disk {room.describe()}. Make room with `docker system prune` or `docker rmi`, or in the "
                "workspace, or ask the operator.",
                507,
            )
        self.fills_disk = not room.is_short

    def _count_as_stream(self) -> None:
        self._streams.enter()
        self._is_stream = True

    def _end_stream(self) -> None:
        if self._is_stream:
            self._is_stream = False
            self._streams.leave()

    def _forward(self, clearance: Clearance, request: Head, settings: Settings) -> bool:
        call, flow = clearance.call, clearance.call.route.flow
        self._copy_input = copy_build if call.route.step is Step.BUILD and not settings.translates else copy_to_end
        message = self._message(clearance, request.http_version)
        if clearance.edit is not None:
            reply = self._engine.fetch(settings.engine_socket, message)
            if reply.head.status_code in (200, 201):
                reply = reply._replace(body=encode(clearance.edit(json.loads(reply.body))) + b"\n")
            self._client.socket.sendall(reply.serialise(closing=self._closing))
            return not self._closing
        engine = self._engine.send(settings.engine_socket, message)
        if flow in (Flow.STREAM, Flow.UPLOAD):
            (self._relay_upload if flow is Flow.UPLOAD else self._relay_download)(engine)
            return False
        tracker = ResponseTracker(head_only=request.method == b"HEAD", upgrade=call.upgrade)
        keeps_alive = self._relay_reply(engine, tracker, may_tunnel=flow is Flow.TUNNEL)
        if tracker.error and clearance.on_error:
            clearance.on_error(tracker.error)
        return keeps_alive and not self._closing

    def _message(self, clearance: Clearance, http_version: bytes) -> bytes:
        """The gate's own serialisation of what it judged."""
        call, body = clearance.call, clearance.body
        headers = [(b"host", b"docker"), *call.headers]
        if call.upgrade and call.route.upgrade:
            headers += [(b"connection", b"Upgrade"), (b"upgrade", call.route.upgrade)]
        elif self._closing:
            headers.append((b"connection", b"close"))
        if call.route.flow is Flow.UPLOAD:
            headers += [(b"content-type", b"application/x-tar"), self._client.upload_framing]
        elif body:
            headers += [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        # Responses pass unchanged, so the engine must know if the client cannot read chunks.
        version = b"1.1" if http_version == b"1.1" else b"1.0"
        return message_head(b"%b %b HTTP/%b" % (call.route.method.encode(), call.target, version), headers) + body

    def _relay_reply(self, engine: socket.socket, tracker: ResponseTracker, *, may_tunnel: bool) -> bool:
        client = self._client.socket
        events = select.poll()
        events.register(engine, select.POLLIN)
        # Until it is clear that there is no tunnel, input may be waiting ahead of a half-close.
        events.register(client, select.POLLHUP if may_tunnel else select.POLLRDHUP)
        while not tracker.complete:
            ready = dict(events.poll())
            if engine.fileno() in ready:
                data = receive(engine)
                # Sent before it is parsed, so that the client need not wait for h11.
                if data:
                    self._responding = True
                    client.sendall(data)
                tracker.feed(data)
                if may_tunnel and tracker.hijacked:
                    tunnel(client, engine, self._client.unparsed, self._copy_input, lambda: self._is_expelled)
                    return False
            elif ready[client.fileno()] & select.POLLHUP:
                return False
            else:
                # The engine takes a half-close as a request to cancel.
                shut_down(engine, socket.SHUT_WR)
                events.modify(client, select.POLLHUP)
        return tracker.keeps_alive

    def _relay_download(self, engine: socket.socket) -> None:
        """The engine was asked to close after this response, so its end needs no parsing to find."""
        with contextlib.closing(SocketCopy(engine, self._client.socket)) as download:
            download.heed_sink()
            download.await_source()
            self._relay_first_bytes(engine)
            download.copy()

    def _relay_upload(self, engine: socket.socket) -> None:
        client = self._client.socket

        def upstream() -> None:
            self._client.forward_upload(engine)
            discard(client)

        def downstream() -> None:
            self._relay_first_bytes(engine)
            copy_to_end(engine, client)

        self._client.invite_body()
        run_both_ways(client, engine, upstream, downstream)

    def _relay_first_bytes(self, engine: socket.socket) -> None:
        self._client.socket.sendall(receive(engine) or error_response(502, _no_answer("it closed the connection")))

    def _refuse(self, refusal: Refusal) -> None:
        request = self._request
        # The query is left out: build arguments travel in it.
        path = request.target.partition(b"?")[0] if request and request.target.startswith(b"/") else b""
        self._journal.log(
            "refused",
            uid=self._client.uid,
            method=request.method[:_LONGEST_LOGGED_PATH].decode("latin-1") if request else "",
            path=path[:_LONGEST_LOGGED_PATH].decode("latin-1"),
            status=refusal.status,
            message=str(refusal),
        )
        with contextlib.suppress(Refusal):
            self._journal.count("refusals", self._settings.current().counters_path)
        self._fail(refusal.status, str(refusal))

    def _fail(self, status: int, message: str) -> None:
        if not self._responding:
            head_only = self._request is not None and self._request.method == b"HEAD"
            self._client.send_last(error_response(status, message, head_only=head_only))


def _no_answer(cause: object) -> str:
    return f"the repo's Docker daemon did not answer ({cause}). Try again, or ask the operator to read its journal."
