"""Where the policy meets the host: gathers the facts that a route's verdict needs."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from typing import Any, Callable, ClassVar

from .._access.admission import Admission, read_admission
from .._access.members import members_file, read_members
from .._base.errors import GpugateError
from .._base.times import utc_now
from .._base.wishes import as_typed, own_wish
from .build_proxy import with_proxy
from .creation import (
    PLAIN_IMAGES,
    ImageCheck,
    find_image,
    lookups,
    mark_new_container,
    may_change_images,
    require_whole_volumes,
)
from .journal import Journal, container_actions, failed_start, pruning, volume_removal
from .ping import early_answer
from .policy.acting import owner_of_new, started_for, with_maker
from .policy.calls import Call, judge_body
from .policy.containers import Creation, judge_creation, marked, stored_devices
from .policy.devices import require_grants
from .policy.host_binds import confine_neighbours, require_entry, require_own_socket
from .policy.mounts import require_current_roots, require_fresh_folders, require_own_volume
from .policy.pool import Queue, concerns_the_pool, with_own_name, without_own_name
from .policy.refusal import Refusal
from .policy.routes import Step
from .policy.schema import encode
from .policy.settings import Settings, require_member
from .policy.views import container_as_requested, engine_as_granted, with_warnings, without_reserved_volumes
from .pool import PoolCalls
from .prune import Pruner
from .relay.engine import Clearance, Engine, Outcome, Reply, error_reply, own_reply
from .waiting import QueueWatch
from .warden import claim_ports, open_relays
from .workspace import provide_source, read_link, read_root_facts

_WAYS_IN = (Step.ENTER_CONTAINER, Step.ATTACH, Step.START_EXEC, Step.START_CONTAINER, Step.COPY_FILES)


class Checks:
    """Serves one client."""

    def __init__(
        self,
        engine: Engine,
        journal: Journal,
        watch: QueueWatch,
        uid: int,
        client: socket.socket,
        count_as_stream: Callable[[], None],
    ) -> None:
        self._engine = engine
        self._journal = journal
        self._watch = watch
        self._uid = uid
        self._known_account = ""
        self._pool = PoolCalls(watch, engine, client, count_as_stream)

    def clear(self, call: Call, body: bytes, settings: Settings) -> Outcome:
        """Raise a Refusal, or say what becomes of the request."""
        step = call.route.step
        if step is Step.CREATE_CONTAINER:
            return self._clear_creation(call, body, settings)
        document = judge_body(call.route, body) if body else {}
        if settings.guards_homes:
            cleared = _HomeGuard(self._engine, settings, self._uid).clear_entry(call)
            if isinstance(cleared, Reply):
                return cleared
            call = cleared
        if step in self._STEPS:
            return self._STEPS[step](self, call, settings)
        if step is Step.CREATE_VOLUME:
            require_own_volume(document.get("Name", ""))
            document = marked(document, owner_of_new(document, self._account(settings), settings))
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
            lookups(settings, self._engine, lambda kind: self._free_cards(kind, call, body, settings)),
        )
        account = self._account(settings)
        owner = owner_of_new(creation.document, account, settings)
        if settings.guards_homes:
            creation = _HomeGuard(self._engine, settings, self._uid).clear_creation(creation)
        require_whole_volumes(creation.document, settings, self._engine)
        reference = creation.document.get("Image", "")
        look_up = partial(find_image, reference, settings, self._engine)
        image = look_up() if creation.devices else PLAIN_IMAGES.find(settings.engine_socket, reference, look_up)
        image_check = ImageCheck(creation.document, image, settings, self._engine)
        if concerns_the_pool(creation):
            creation = with_own_name(creation, self._queue(owner, settings), os.urandom(8).hex(), image_check.unfit)
        warning = image_check.warning(creation.devices)
        for bind in creation.binds:
            if bind.folder.is_writable:
                provide_source(bind, self._uid, settings.workspace)
        open_relays(creation.document["HostConfig"].get("Mounts"), settings)
        warnings = [*([warning] if warning else ()), *creation.warnings]
        edit = partial(with_warnings, warnings=warnings) if warnings else None
        document = mark_new_container(
            with_maker(creation.document, account, settings), image, owner, settings, self._engine
        )
        return Clearance(creation.call, encode(document), edit)

    def _queue(self, person: str, settings: Settings) -> Queue:
        return Queue(_admission(settings), self._watch.current(settings).book, person, utc_now())

    def _free_cards(self, kind: str, call: Call, body: bytes, settings: Settings) -> int:
        owner = self._account(settings)
        # The verdict on the whole request names these faults.
        with contextlib.suppress(Refusal):
            owner = owner_of_new(judge_body(call.route, body), owner, settings)
        return self._queue(owner, settings).free_cards(kind)

    def _clear_start(self, call: Call, settings: Settings) -> Outcome:
        reply, container = self._engine.look_up(settings.engine_socket, f"/containers/{call.name}/json")
        if container is None:
            return reply
        admit = partial(self._admit, call, container, settings)

        def record_failure(error: str | bytes) -> None:
            """Nothing else keeps the error of a container that --rm then removes."""
            self._record([failed_start(without_own_name(container), error)], settings)

        try:
            if (wish := own_wish(stored_devices(container))) is None:
                # By ID, because the name could pass to another container before the engine reads it.
                return Clearance(call._replace(name=container["Id"]), afterwards=admit(), on_error=record_failure)
            caller = self._caller(settings)
            if person := started_for(container, caller["account"], settings):
                caller |= {"account": person, "by": caller["account"]}
            outcome = self._pool.start(call, container, wish, caller, settings, admit)
        except Refusal as refusal:
            record_failure(str(refusal))
            raise
        if isinstance(outcome, Reply) and outcome.head.status_code >= HTTPStatus.BAD_REQUEST:
            record_failure(outcome.body)
        return outcome

    def _admit(self, call: Call, container: dict[str, Any], settings: Settings) -> Callable[[], None] | None:
        """Refuse a start, or return what to call once the engine has answered it."""
        admission, devices = _prepare_start(container, self._uid, settings), stored_devices(container)
        if admission and admission.lends.intersection(devices):
            self._pool.await_borrowers(container["Id"], settings)
        # A container of the pool gets its ports with its cards.
        end_start = None if own_wish(devices) else claim_ports(container, settings)
        for device in map(as_typed, devices):
            self._journal.log(
                "admitted", uid=self._uid, device=device, container=container["Id"], name=container["Name"][1:]
            )
            self._journal.count("admitted_devices", settings.counters_path)
        person = started_for(container, self._account(settings), settings)
        actions = container_actions(call, without_own_name(container))
        self._record([{**action, "owner": person} if person else action for action in actions], settings)
        return end_start

    def _may_start(self, call: Call, settings: Settings) -> Outcome:
        """Judge a start as that of the member named. A no is an answer, so it is neither counted nor logged."""
        if self._uid != 0:
            raise Refusal("this route is the warden's. To start a container, use `docker start`.")
        if not re.fullmatch("[0-9]{1,10}", call.parameter("uid")):
            raise Refusal("the query parameter uid is not a number. Send the uid of whoever asked for the start.", 400)
        reply, container = self._engine.look_up(settings.engine_socket, f"/containers/{call.name}/json")
        if container is None:
            return reply
        if container["Id"] != call.name:
            # Another container has taken the ID for its name.
            return error_reply(HTTPStatus.NOT_FOUND, f"No such container: {call.name}")
        uid = int(call.parameter("uid"))
        try:
            self._pool.require_attendance(container, settings)
            require_member(uid, settings)
            if settings.guards_homes:
                _HomeGuard(self._engine, settings, uid).require_entry(container)
            _prepare_start(container, uid, settings)
        except Refusal as refusal:
            return error_reply(HTTPStatus(refusal.status), str(refusal))
        return own_reply(HTTPStatus.NO_CONTENT)

    def _clear_copy(self, call: Call, settings: Settings) -> Outcome:
        reply, container = self._engine.look_up(settings.engine_socket, f"/containers/{call.name}/json")
        if container is None:
            return reply
        require_current_roots(container.get("Mounts") or [], settings, partial(read_root_facts, settings))
        return Clearance(call)

    def _clear_attachment(self, call: Call, _settings: Settings) -> Outcome:
        self._pool.note_attachment(call)
        return Clearance(call)

    def _clear_end(self, call: Call, settings: Settings) -> Outcome:
        container = self._engine.look_up(settings.engine_socket, f"/containers/{call.name}/json")[1]
        if container and self._pool.leave_queue(call, container, self._account(settings), settings):
            return own_reply(HTTPStatus.NO_CONTENT)
        self._record(container_actions(call, container) if container else [], settings)
        return Clearance(call)

    def _clear_volume_removal(self, call: Call, settings: Settings) -> Outcome:
        require_own_volume(call.name)
        self._record([volume_removal(call.name)], settings)
        return Clearance(call)

    def _clear_volume_prune(self, call: Call, settings: Settings) -> Outcome:
        self._record([pruning("volume")], settings)
        return Clearance(call)

    def _clear_container_prune(self, call: Call, settings: Settings) -> Outcome:
        self._record([pruning("container")], settings)
        return self._pruner(settings).prune_containers(call)

    def _pruner(self, settings: Settings) -> Pruner:
        return Pruner(self._watch, self._engine, settings)

    def _account(self, settings: Settings) -> str:
        self._known_account = self._known_account or _account_name(self._uid, settings)
        return self._known_account

    def _caller(self, settings: Settings) -> dict[str, Any]:
        return {"uid": self._uid, "account": self._account(settings)}

    def _record(self, actions: list[dict[str, Any]], settings: Settings) -> None:
        if actions:
            self._journal.record([{**action, **self._caller(settings)} for action in actions], settings.counters_path)

    # The steps of the routes that have no body.
    _STEPS: ClassVar[Mapping[Step, Callable[[Checks, Call, Settings], Outcome]]] = {
        Step.PING: lambda self, call, settings: (
            early_answer(call, self._engine, settings.engine_socket) or Clearance(call)
        ),
        Step.DESCRIBE_ENGINE: lambda _self, call, settings: Clearance(
            call, edit=partial(engine_as_granted, admission=_admission(settings), settings=settings)
        ),
        Step.INSPECT_CONTAINER: lambda _self, call, settings: Clearance(
            call, edit=partial(container_as_requested, settings=settings)
        ),
        Step.START_CONTAINER: _clear_start,
        Step.MAY_START: _may_start,
        Step.ATTACH: _clear_attachment,
        Step.WAIT: lambda self, call, settings: self._pool.wait(call, settings),
        Step.LOGS: lambda self, call, settings: self._pool.logs(call, settings),
        Step.RENAME_CONTAINER: lambda self, call, settings: self._pool.rename(call, settings),
        Step.COPY_FILES: _clear_copy,
        Step.END_CONTAINER: _clear_end,
        Step.PRUNE_CONTAINERS: _clear_container_prune,
        Step.CLASSIC_BUILD: lambda _self, call, settings: Clearance(with_proxy(call, settings.repo)),
        Step.LIST_VOLUMES: lambda _self, call, _settings: Clearance(call, edit=without_reserved_volumes),
        Step.REMOVE_VOLUME: _clear_volume_removal,
        Step.PRUNE_VOLUMES: _clear_volume_prune,
        Step.REMOVE_NETWORK: lambda self, call, settings: self._pruner(settings).remove_network(call),
        Step.PRUNE_NETWORKS: lambda self, call, settings: self._pruner(settings).prune_networks(call),
    }


@dataclass(frozen=True)
class _HomeGuard:
    """Keeps a member out of the containers that can reach another's home."""

    engine: Engine
    settings: Settings
    uid: int

    def clear_entry(self, call: Call) -> Call | Reply:
        """Return the call, by the ID of what was judged, or the engine's own word that there is no such thing."""
        if call.route.step not in _WAYS_IN:
            return call
        name, is_exec = call.name, call.route.step is Step.START_EXEC
        if is_exec:
            reply, process = self.engine.look_up(self.settings.engine_socket, f"/exec/{name}/json")
            if process is None:
                return reply
            name = process["ContainerID"]
        reply, container = self._look_up(name)
        if container is None:
            return reply
        self.require_entry(container)
        return call if is_exec else call._replace(name=container["Id"])

    def require_entry(self, container: dict[str, Any]) -> None:
        require_entry(container, self.uid, self._describe)

    def clear_creation(self, creation: Creation) -> Creation:
        host_config = creation.document["HostConfig"]
        binds_home = any(bind.folder.owner is not None for bind in creation.binds)
        pinned = confine_neighbours(host_config, self.uid, binds_home, self._describe)
        return replace(creation, document={**creation.document, "HostConfig": {**host_config, **pinned}})

    def _look_up(self, name: str) -> tuple[Reply, Any]:
        return self.engine.look_up(self.settings.engine_socket, f"/containers/{name.lstrip('/')}/json")

    def _describe(self, name: str) -> Any:
        return self._look_up(name)[1]


def _prepare_start(container: dict[str, Any], uid: int, settings: Settings) -> Admission | None:
    """Return what its devices were judged by, if it has any."""
    require_current_roots(container.get("Mounts") or [], settings, partial(read_root_facts, settings))
    require_fresh_folders(container.get("Mounts") or [], partial(read_root_facts, settings))
    require_own_socket(container, uid, settings)
    admission = _admission(settings) if (devices := stored_devices(container)) else None
    if admission:
        require_grants(map(as_typed, devices), admission)
    open_relays(container.get("Mounts"), settings)
    return admission


def _admission(settings: Settings) -> Admission:
    return read_admission(settings.ledger_path, settings.repo, utc_now())


def _account_name(uid: int, settings: Settings) -> str:
    """The sandbox reaches no directory service, so the names that site.yml recorded come first."""
    with contextlib.suppress(GpugateError, StopIteration):
        members = read_members(members_file(settings.repo)).uids
        return next(name for name, number in members.items() if number == uid)
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)
