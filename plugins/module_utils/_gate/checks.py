"""Where the policy meets the host: gathers the facts that a route's verdict needs.

With no answer it does not know the daemon's system, and refuses `--device /dev/...`. Other clients wait.
"""

from __future__ import annotations

import os
import re
import select
import socket
from functools import partial
from http import HTTPStatus
from typing import Any, Callable, NamedTuple

from .._access.admission import Admission, read_admission
from .._base.cdi_names import as_typed, own_wish
from .._base.times import utc_now
from .build_proxy import with_proxy
from .journal import Journal
from .lookups import (
    PLAIN_IMAGES,
    HomeGuard,
    account_name,
    claim_ports,
    cuda_warning,
    find_image,
    lookups,
    mark_new_container,
    may_change_images,
    open_relays,
)
from .policy.calls import Call, container_actions, judge_body, pruning, volume_removal
from .policy.containers import judge_creation, marked, stored_devices
from .policy.devices import require_grants
from .policy.host_binds import require_own_socket
from .policy.mounts import require_current_roots, require_own_volume
from .policy.pool import concerns_the_pool, with_own_name, without_own_name
from .policy.refusal import Refusal
from .policy.routes import Step
from .policy.schema import encode
from .policy.settings import Settings, require_member
from .policy.views import container_as_requested, engine_as_granted, with_warnings, without_reserved_volumes
from .pool import QUEUE_PATHS, PoolCalls, current_book
from .relay.engine import Engine, Reply, error_reply, own_reply
from .workspace import provide_source, read_link, read_root_facts

# The CLI waits 2 s, of which the gate's own start may have taken one.
_PATIENCE_MS = 500
# What every supported engine speaks. The CLI keeps to it for this one command.
_HEADERS = ((b"Api-Version", b"1.45"), (b"Ostype", b"linux"), (b"Builder-Version", b"2"))

_have_answered: set[str] = set()


def early_answer(call: Call, engine: Engine, address: str) -> Reply | None:
    """A daemon that has answered once speaks for itself from then on, however slowly."""
    is_from_cli = dict(call.headers).get(b"user-agent", b"").startswith(b"Docker-Client/")
    if address in _have_answered or not is_from_cli:
        return None
    answers = select.poll()
    answers.register(engine.send(address, b"HEAD /_ping HTTP/1.1\r\nHost: docker\r\n\r\n"), select.POLLIN)
    is_up = answers.poll(_PATIENCE_MS)
    engine.close()
    if not is_up:
        return own_reply(HTTPStatus.OK, headers=_HEADERS)
    _have_answered.add(address)
    return None


class Clearance(NamedTuple):
    """What to send to the engine, and any edit to make to its JSON response if it succeeds."""

    call: Call
    body: bytes = b""
    edit: Callable[[Any], Any] | None = None
    # Called once the engine has answered, or has failed to.
    afterwards: Callable[[], None] | None = None


class Checks:
    def __init__(self, engine: Engine, journal: Journal, uid: int, client: socket.socket) -> None:
        self._engine = engine
        self._journal = journal
        self._uid = uid
        self._known_account = ""
        self._pool = PoolCalls(engine, client, uid, self._account)

    def clear(self, call: Call, body: bytes, settings: Settings) -> Clearance | Reply:
        """Raise a Refusal, or return a clearance, or an answer that needs no more of the engine."""
        step = call.route.step
        if step is Step.CREATE_CONTAINER:
            return self._clear_creation(call, body, settings)
        if step is Step.MAY_START:
            return self._may_start(call, settings)
        document = judge_body(call.route, body) if body else {}
        if settings.guards_homes:
            cleared = HomeGuard(self._engine, settings, self._uid).clear_entry(call)
            if isinstance(cleared, Reply):
                return cleared
            call = cleared
        if call.route.path in QUEUE_PATHS:
            minded = self._pool.mind_the_queue(call, settings)
            if isinstance(minded, Reply):
                return minded
            call = minded
        if step in (Step.START_CONTAINER, Step.COPY_FILES):
            return self._clear_stored_container(call, settings)
        if step is Step.RENAME_CONTAINER:
            renamed = self._pool.rename(call, settings)
            return renamed if isinstance(renamed, Reply) else Clearance(renamed)
        if step is Step.PING:
            return early_answer(call, self._engine, settings.engine_socket) or Clearance(call)
        if step is Step.INSPECT_CONTAINER:
            return Clearance(call, edit=partial(container_as_requested, settings=settings))
        if step is Step.LIST_VOLUMES:
            return Clearance(call, edit=without_reserved_volumes)
        if step is Step.DESCRIBE_ENGINE:
            return Clearance(call, edit=partial(engine_as_granted, admission=_admission(settings), settings=settings))
        if step is Step.CLASSIC_BUILD:
            return Clearance(with_proxy(call, settings.repo))
        if step is Step.CREATE_VOLUME:
            require_own_volume(document.get("Name", ""))
            document = marked(document, self._account(settings))
        if step is Step.REMOVE_VOLUME:
            require_own_volume(call.name)
            self._record([volume_removal(call.name)], settings)
        if step is Step.PRUNE:
            self._record([pruning(call)], settings)
        if step is Step.END_CONTAINER:
            container = self._engine.look_up(settings.engine_socket, f"/containers/{call.name}/json")[1]
            self._record(container_actions(call, container) if container else [], settings)
        end_change = PLAIN_IMAGES.begin_change() if may_change_images(call.route) else None
        return Clearance(call, encode(document) if call.route.body else b"", afterwards=end_change)

    def _clear_creation(self, call: Call, body: bytes, settings: Settings) -> Clearance:
        creation = judge_creation(
            call,
            body,
            settings,
            partial(_admission, settings),
            read_link,
            partial(read_root_facts, settings),
            self._uid,
            lookups(settings, self._engine),
        )
        if settings.guards_homes:
            creation = HomeGuard(self._engine, settings, self._uid).clear_creation(creation)
        if concerns_the_pool(creation):
            token = os.urandom(8).hex()
            creation = with_own_name(creation, _admission(settings), current_book(settings), token, utc_now())
        reference = creation.document.get("Image", "")
        look_up = partial(find_image, reference, settings, self._engine)
        image = look_up() if creation.devices else PLAIN_IMAGES.find(settings.engine_socket, reference, look_up)
        warning = cuda_warning(creation, image, settings, self._engine)
        for bind in creation.binds:
            if bind.folder.is_writable:
                provide_source(bind, self._uid, settings.workspace)
        open_relays(creation.document["HostConfig"].get("Mounts"), settings)
        warnings = [*([warning] if warning else ()), *creation.warnings]
        edit = partial(with_warnings, warnings=warnings) if warnings else None
        document = mark_new_container(creation.document, image, self._account(settings), settings, self._engine)
        return Clearance(creation.call, encode(document), edit)

    def _clear_stored_container(self, call: Call, settings: Settings) -> Clearance | Reply:
        reply, container = self._engine.look_up(settings.engine_socket, f"/containers/{call.name}/json")
        if container is None:
            return reply
        if call.route.step is Step.COPY_FILES:
            require_current_roots(container.get("Mounts") or [], settings, partial(read_root_facts, settings))
            return Clearance(call)
        if wish := own_wish(stored_devices(container)):
            return self._pool.start(call, container, wish, settings, partial(self._admit, call, container, settings))
        end_start = self._admit(call, container, settings)
        # By ID, because the name could pass to another container before the engine reads it.
        return Clearance(call._replace(name=container["Id"]), afterwards=end_start)

    def _may_start(self, call: Call, settings: Settings) -> Reply:
        """Judge a start as that of the member named. A no is an answer, so it is neither counted nor logged."""
        if self._uid != 0:
            raise Refusal("this route is the warden's. To start a container, use `docker start`.")
        number = dict(call.query).get("uid", "")
        if not re.fullmatch("[0-9]{1,10}", number):
            raise Refusal("the query parameter uid is not a number. Send the uid of whoever asked for the start.", 400)
        reply, container = self._engine.look_up(settings.engine_socket, f"/containers/{call.name}/json")
        if container is None:
            return reply
        if container["Id"] != call.name:
            # Another container has taken the ID for its name.
            return error_reply(HTTPStatus.NOT_FOUND, f"No such container: {call.name}")
        uid = int(number)
        try:
            require_member(uid, settings)
            if settings.guards_homes:
                HomeGuard(self._engine, settings, uid).require_entry(container)
            _prepare_start(container, uid, settings)
        except Refusal as refusal:
            return error_reply(HTTPStatus(refusal.status), str(refusal))
        return own_reply(HTTPStatus.NO_CONTENT)

    def _admit(self, call: Call, container: dict[str, Any], settings: Settings) -> Callable[[], None] | None:
        """Refuse a start, or return what to call once the engine has answered it."""
        _prepare_start(container, self._uid, settings)
        devices = stored_devices(container)
        # A container of the pool gets its ports with its cards.
        end_start = None if own_wish(devices) else claim_ports(container, settings)
        for device in map(as_typed, devices):
            self._journal.log(
                "admitted", uid=self._uid, device=device, container=container["Id"], name=container["Name"][1:]
            )
            self._journal.count("admitted_devices", settings.counters_path)
        self._record(container_actions(call, without_own_name(container)), settings)
        return end_start

    def _account(self, settings: Settings) -> str:
        self._known_account = self._known_account or account_name(self._uid, settings)
        return self._known_account

    def _record(self, actions: list[dict[str, Any]], settings: Settings) -> None:
        if actions:
            who = {"uid": self._uid, "account": self._account(settings)}
            self._journal.record([{**action, **who} for action in actions], settings.counters_path)


def _prepare_start(container: dict[str, Any], uid: int, settings: Settings) -> None:
    require_current_roots(container.get("Mounts") or [], settings, partial(read_root_facts, settings))
    require_own_socket(container, uid, settings)
    if devices := stored_devices(container):
        require_grants(map(as_typed, devices), _admission(settings))
    open_relays(container.get("Mounts"), settings)


def _admission(settings: Settings) -> Admission:
    return read_admission(settings.grants_path, settings.repo, utc_now())
