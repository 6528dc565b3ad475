"""A repo's history: a JSON line for each thing that happened, from the engine, the audit log and the kernel."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from .._base import paths
from .._base.errors import GpugateError
from .._base.files import make_directory
from .._base.times import read_time
from .._gate.journal import log_files
from .._gate.policy.folders import is_reserved
from .._repos.accounts import find_group
from .._system.engine.api import exchange
from .._system.engine.files import OWNER_LABEL
from .._system.machine import boot_id

HISTORY_FORMAT = 1
# A full file is set aside, in place of the one before it. A container's life takes about 1.3 kB.
MOST_BYTES = 4 * 2**20
TAIL_BYTES = 512 * 1024


@dataclass(frozen=True, order=True)
class Event:
    # Since 1970.
    ns: int
    # `asked` of the gate, `stopped` by gpugate, `boot`, or the engine's start, kill, oom, die, destroy or prune.
    event: str
    kind: str = "container"
    id: str = ""
    name: str = ""
    # What was asked for: start, restart, stop, kill, remove or prune. A death that the history missed is `unseen`.
    action: str = ""
    account: str = ""
    owner: str = ""
    reason: str = ""
    signal: int = 0
    exit_code: int = 0
    auto_remove: bool = False


_TYPES = {field.name: {"int": int, "str": str, "bool": bool}[str(field.type)] for field in fields(Event)}
_UNSET = {**asdict(Event(0, "")), "ns": None}


def parse_events(lines: bytes, containing: str = "") -> Iterator[Event]:
    """A line that a crash has torn is passed over."""
    wanted = containing.encode()
    for line in (line for line in lines.split(b"\n") if wanted in line):
        with contextlib.suppress(AttributeError, OverflowError, TypeError, ValueError):
            record = json.loads(line)
            if record.get("format", HISTORY_FORMAT) <= HISTORY_FORMAT:
                yield Event(**{key: _TYPES[key](value) for key, value in record.items() if key in _TYPES})


def append_events(repo: str, events: Sequence[Event]) -> None:
    """The warden is the only writer."""
    log, former = paths.history_files(repo)
    records = ({key: value for key, value in asdict(event).items() if value != _UNSET[key]} for event in events)
    lines = "".join(json.dumps({"format": HISTORY_FORMAT, **record}) + "\n" for record in records).encode()
    try:
        make_directory(log.parent)
        if log.exists() and log.stat().st_size >= MOST_BYTES:
            log.rename(former)
        with open(os.open(log, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600), "ab") as stream:
            if group := find_group(repo):
                os.fchown(stream.fileno(), -1, group.gr_gid)
                os.fchmod(stream.fileno(), 0o640)
            is_torn = stream.tell() and os.pread(stream.fileno(), 1, stream.tell() - 1) != b"\n"
            stream.write((b"\n" if is_torn else b"") + lines)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        raise GpugateError(f"Cannot add to {log}: {error.strerror}. Free space or repair that filesystem.") from error


def read_history(repo: str) -> list[Event]:
    try:
        return sorted(set(parse_events(b"\n".join(map(read_end, paths.history_files(repo))))))
    except PermissionError:
        raise GpugateError(
            f"Only the members of repo {repo} may read its history. Ask to be added to it, then log in again."
        ) from None


def started_by(repo: str, container_id: str) -> str | None:
    """Return who last started a container through the gate. Only root can ask."""
    # In the order in which a line travels, so that one that moves meanwhile is not missed.
    for file in (*log_files(paths.gate_counters(repo)), *paths.history_files(repo)):
        events = parse_events(read_end(file), container_id)
        if starts := [event for event in events if event.action in ("start", "restart")]:
            return max(starts).account
    return None


def read_end(file: Path, most_bytes: int = 2 * MOST_BYTES) -> bytes:
    try:
        with open(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - most_bytes))
            return stream.read()
    except FileNotFoundError:
        return b""


def progress_file() -> Path:
    """Its time says up to when the warden has written the histories."""
    return paths.RUN_DIR / "history" / "progress"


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
