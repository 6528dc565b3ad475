"""Keeping the queue's containers and networks, which to the engine are stopped and unused.

No filter can name what to spare, so where anything must be spared the gate does the pruning, one removal at a time.
Images and volumes need no help: the engine keeps those of every container.
"""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

from .._base.wishes import QUEUE_LABEL
from .policy.calls import Call
from .policy.refusal import Refusal, quoted
from .policy.schema import decode, encode
from .policy.settings import Settings
from .relay.engine import Clearance, Engine, EngineError, Outcome, own_reply
from .waiting import QueueWatch, RepoQueue

_SECONDS = {"ns": 1e-9, "us": 1e-6, "\N{MICRO SIGN}s": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_TERM = re.compile(rf"([0-9]{{1,18}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_SECONDS)})")
_MOMENT = re.compile(r"([0-9-]{10})(?:T([0-9:]{2,8})(\.[0-9]+)?)?(Z|[+-][0-9]{2}:[0-9]{2})?")
_STOPPED = quote('{"status":["created","exited","dead"]}')
_UNUSED = quote('{"dangling":["true"]}')

Listed = dict[str, Any]


class PruneFilters(NamedTuple):
    until: float | None
    labels: list[str]
    spared_labels: list[str]

    def select(self, labels: Mapping[str, str] | None, created: float) -> bool:
        def has_all(wanted: list[str]) -> bool:
            own = labels or {}
            pairs = (each.partition("=") for each in wanted)
            return all(key in own and (not has_value or own[key] == value) for key, has_value, value in pairs)

        is_spared = bool(self.spared_labels) and has_all(self.spared_labels)
        return (self.until is None or created <= self.until) and has_all(self.labels) and not is_spared


def read_filters(text: bytes, now: float) -> PruneFilters:
    """Clients send a filter's values as a list, or as the keys of an object."""
    given = decode(text)
    for key, values in given.items():
        is_known = key in ("until", "label", "label!") and isinstance(values, (list, dict))
        if not is_known or not all(isinstance(value, str) for value in values) or (key == "until" and len(values) > 1):
            raise Refusal(f"the filter {quoted(key)} is refused. A prune takes label, label! and one until.", 400)
    until = next((read_moment(value, now) for value in given.get("until", ())), None)
    return PruneFilters(until, list(given.get("label", ())), list(given.get("label!", ())))


def read_moment(text: str, now: float) -> float:
    """Read a time as Docker does: so long ago, seconds since 1970, or a date, which is local unless it has a zone."""
    if text and not _TERM.sub("", text):
        return now - sum(float(number) * _SECONDS[unit] for number, unit in _TERM.findall(text))
    if re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?", text):
        return float(text)
    try:
        if found := _MOMENT.fullmatch(text):
            day, hour, fraction, zone = found.groups("")
            moment = datetime.fromisoformat(f"{day}T{hour or '00'}{zone.replace('Z', '+00:00')}")
            return moment.timestamp() + float(fraction or 0)
    except (OverflowError, ValueError):
        pass
    raise Refusal(f"the time {quoted(text)} is refused. Write 24h, 2027-03-05T18:00:00Z, or seconds since 1970.", 400)


def may_be_queued(container: Listed, queue: RepoQueue) -> bool:
    """Without the book, the label is all that tells."""
    if queue.damage or not queue.has_file:
        return _has_label(container) and (bool(queue.damage) or container["State"] == "created")
    return container["Id"] in queue.entries


def _has_label(container: Listed) -> bool:
    return QUEUE_LABEL in (container.get("Labels") or {})


def users_of_networks(jobs: list[Listed], networks: list[Listed]) -> dict[str, str]:
    """Name a job on each network, by its ID. Until a job starts, it knows its networks as they were typed."""
    ids, users = {network["Name"]: network["Id"] for network in networks}, {}
    for job in jobs:
        for typed in filter(None, (job.get("NetworkSettings") or {}).get("Networks") or ()):
            for network in [ids[typed]] if typed in ids else (each for each in ids.values() if each.startswith(typed)):
                users[network] = job["Names"][0].lstrip("/")
    return users


@dataclass(frozen=True)
class Pruner:
    watch: QueueWatch
    engine: Engine
    settings: Settings

    def prune_containers(self, call: Call) -> Outcome:
        stopped, queue = self._stopped(), self.watch.current(self.settings)
        # One with the label could join the queue while the engine prunes.
        if not any(_has_label(container) or may_be_queued(container, queue) for container in stopped):
            return Clearance(call)
        filters, removed, size = _filters_of(call), [], 0
        for container in stopped:
            if filters.select(container.get("Labels"), container["Created"]) and not self._is_spared(container):
                path = f"/containers/{container['Id']}"
                described = self.engine.look_up(self.settings.engine_socket, f"{path}/json", "size=1")[1] or {}
                if not self._is_spared(container) and self._remove(path):
                    removed.append(container["Id"])
                    size += described.get("SizeRw") or 0
        return own_reply(HTTPStatus.OK, encode({"ContainersDeleted": removed, "SpaceReclaimed": size}))

    def prune_networks(self, call: Call) -> Outcome:
        needed = self._needed_networks()
        if not needed:
            return Clearance(call)
        filters, removed = _filters_of(call), []
        for network in self._list("/networks", f"filters={_UNUSED}"):
            is_chosen = filters.select(network.get("Labels"), read_moment(network["Created"], 0))
            if is_chosen and network["Id"] not in needed and self._remove(f"/networks/{network['Id']}"):
                removed.append(network["Name"])
        return own_reply(HTTPStatus.OK, encode({"NetworksDeleted": removed}))

    def remove_network(self, call: Call) -> Outcome:
        if needed := self._needed_networks():
            name = call.name.encode("latin-1").decode(errors="replace")
            network = self.engine.look_up(self.settings.engine_socket, f"/networks/{name}")[1]
            if network and network["Id"] in needed:
                raise Refusal(
                    f"the network {quoted(network['Name'])} is needed by container {needed[network['Id']]}, which is "
                    "in the queue. Remove that first, or let it run."
                )
        return Clearance(call)

    def _needed_networks(self) -> dict[str, str]:
        queue = self.watch.current(self.settings)
        if queue.has_file and not queue.damage and not queue.entries:
            return {}
        jobs = [container for container in self._stopped() if may_be_queued(container, queue)]
        return users_of_networks(jobs, self._list("/networks")) if jobs else {}

    def _is_spared(self, container: Listed) -> bool:
        return may_be_queued(container, self.watch.current(self.settings))

    def _stopped(self) -> list[Listed]:
        return self._list("/containers/json", f"all=1&filters={_STOPPED}")

    def _list(self, path: str, query: str = "") -> list[Listed]:
        reply, listed = self.engine.look_up(self.settings.engine_socket, path, query)
        if reply.head.status_code >= HTTPStatus.BAD_REQUEST:
            raise EngineError(f"it failed on {path} with status {reply.head.status_code}")
        return list(listed or ())

    def _remove(self, path: str) -> bool:
        """As in the engine's own prune, what has come into use meanwhile is passed over."""
        reply = self.engine.ask(self.settings.engine_socket, "DELETE", path.encode())
        return reply.head.status_code == HTTPStatus.NO_CONTENT


def _filters_of(call: Call) -> PruneFilters:
    return read_filters(call.parameter("filters").encode("latin-1"), time.time())
