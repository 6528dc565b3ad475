"""Turning what the engine, the audit log and the kernel say into the events of a history."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from ..._common import paths
from ..._common.container_fields import OWNER_LABEL
from ..._common.errors import GpugateError
from ..._common.times import read_time
from ..._gate.policy.bind_roots import is_reserved
from ..._system.boot import boot_id
from ..._system.docker.api import exchange
from .log import Event

SECOND = 10**9
_FILTERS = json.dumps({"type": ["container", "volume"], "event": ["start", "kill", "oom", "die", "destroy", "prune"]})
_ANSWER_SECONDS = 2


def engine_events(repo: str) -> list[Event]:
    """The engine remembers its last 256. A stream that stayed open would hold up each of its stops by five seconds."""
    query = urlencode({"since": 1, "until": f"{time.time():.9f}", "filters": _FILTERS})
    lines = exchange(paths.engine_socket(repo), "GET", f"/events?{query}", _ANSWER_SECONDS).split("\n")
    try:
        messages = [json.loads(line) for line in lines if line]
    except ValueError as error:
        raise GpugateError(f"The daemon of repo {repo} broke off its list of events ({error}).") from error
    return [event for event in map(from_engine, messages) if not is_reserved(event.id)]


def from_engine(message: dict[str, Any]) -> Event:
    actor = message.get("Actor") or {}
    # A container's labels are among these, so any of them may be a tenant's text.
    facts, kind, action = actor.get("Attributes") or {}, message.get("Type", ""), message.get("Action", "")
    return Event(
        ns=message.get("timeNano", 0),
        event=action,
        kind=kind,
        id=actor.get("ID", ""),
        name=facts.get("name", "") if kind == "container" else actor.get("ID", ""),
        owner=facts.get(OWNER_LABEL, "")[:100],
        signal=_number(facts.get("signal", "")) if action == "kill" else 0,
        exit_code=_number(facts.get("exitCode", "")) if action == "die" else 0,
    )


def from_audit_log(lines: bytes) -> Iterator[tuple[str, Event]]:
    """Yield each stop of gpugate's own, with its repo."""
    for line in lines.split(b"\n"):
        with contextlib.suppress(KeyError, TypeError, ValueError):
            entry = json.loads(line)
            if entry["event"] == "stop":
                facts = {"id": entry["id"], "name": entry["container"], "account": entry["account"]}
                yield entry["repo"], Event(_ns(entry["time"]), "stopped", reason=entry["reason"], **facts)


def from_description(container: dict[str, Any], known: Sequence[Event]) -> list[Event]:
    """Add what the history lacks of a container's last run, as when that ended before gpugate kept one."""
    state, labels = container["State"], container["Config"].get("Labels") or {}
    facts: dict[str, Any] = {"id": container["Id"], "name": container["Name"][1:], "owner": labels.get(OWNER_LABEL, "")}
    started, finished = _ns(state["StartedAt"]), _ns(state["FinishedAt"])
    events = [Event(_ns(container["Created"]), "create", **facts)]
    seen = {event.event for event in known if event.id == container["Id"] and event.ns >= started}
    if started > 0 and "start" not in seen:
        events.append(Event(started, "start", **facts))
    if started > 0 and not state["Running"]:
        if state.get("OOMKilled") and "oom" not in seen:
            events.append(Event(finished, "oom", **facts))
        if "die" not in seen:
            events.append(Event(finished, "die", action="unseen", exit_code=state["ExitCode"], **facts))
    return events


def this_boot() -> Event:
    """Process 1 tells, since a host that is a container or a WSL distribution boots while its kernel runs on."""
    ticks = int(Path("/proc/1/stat").read_text().rpartition(")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return Event(time.time_ns() - int(age * SECOND), "boot", kind="host", id=f"{boot_id()}/{ticks}")


def _ns(text: str) -> int:
    """Docker writes up to nine decimals, which Python 3.9 cannot read."""
    whole, _point, fraction = text.removesuffix("Z").partition(".")
    return int(read_time(f"{whole}Z").timestamp()) * SECOND + int(fraction.ljust(9, "0"))


def _number(text: str) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 4 else 0
