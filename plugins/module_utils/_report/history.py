"""A repo's history, with a JSON line for each thing that happened, and the duty that writes it.

Its sources are the gate's requests, the engine's events, the audit log and the kernel.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

from .._access.audit import CLAIM, DEQUEUE, QUEUE, RELEASE, STOP
from .._access.ledger import LedgerFile
from .._base import paths
from .._base.changes import Changes
from .._base.codec import Sparse, decode, encode
from .._base.doorbell import Doorbell
from .._base.duty import Again, fingerprint
from .._base.errors import GpugateError
from .._base.files import make_directory, read_text
from .._base.times import read_time
from .._base.wishes import LONGEST_OWNER, OWNER_LABEL
from .._declare.stored import read_host_config
from .._gate.journal import log_files, taken_requests
from .._gate.policy.folders import is_reserved
from .._repos.accounts import find_group
from .._system import cgroups, systemd, unit_names
from .._system.engine.api import recent_events
from .._system.engine.files import containers_folder, volumes_folder
from .._system.machine import boot_id

HISTORY_FORMAT = 1
# A full file is set aside, in place of the one before it. A container's life takes about 1.3 kB.
MOST_BYTES = 4 * 2**20
SECOND = 10**9
POOL_EVENTS = (QUEUE, DEQUEUE, CLAIM, RELEASE)

# How far a warden that starts looks back: in a history for what it has, and in the audit log for what it lacks.
_TAIL_BYTES, _AUDIT_TAIL_BYTES = 512 * 1024, 8 * 2**20
_FILTERS = {"type": ["container", "volume"], "event": ["start", "kill", "oom", "die", "destroy", "prune"]}
_ANSWER_SECONDS = 2
# An engine reports a death a little after the kernel shows it, and a removal later still.
_LINGER_SECONDS = 5.0
_SETTLE_SECONDS, _BUSY_SECONDS, _QUIET_SECONDS = 0.5, 1.0, 60.0


@dataclass(frozen=True, order=True)
class Event(Sparse):
    # Since 1970.
    ns: int
    # `asked` of the gate, `stopped` by gpugate, `boot`, one of POOL_EVENTS,
    # or the engine's start, kill, oom, die, destroy or prune.
    event: str
    kind: str = "container"
    id: str = ""
    name: str = ""
    # What was asked for: start, restart, stop, kill, remove or prune, or `fail` for a start that came to nothing.
    # A death that the history missed is `unseen`.
    action: str = ""
    account: str = ""
    # Of a start that was asked for, only where `account` acted for another.
    owner: str = ""
    reason: str = ""
    signal: int = 0
    exit_code: int = 0
    auto_remove: bool = False
    # Its number in the audit log, whose times are whole seconds.
    serial: int = 0


_KEYS = frozenset(field.name for field in fields(Event))


def parse_events(lines: bytes, containing: str = "") -> Iterator[Event]:
    """A line that a crash has torn is passed over. The gate's lines say more than a history keeps."""
    wanted = containing.encode()
    for line in (line for line in lines.split(b"\n") if wanted in line):
        with contextlib.suppress(AttributeError, RecursionError, ValueError):
            record = json.loads(line)
            yield decode(Event, {key: value for key, value in record.items() if key in _KEYS})


def append_events(repo: str, events: Sequence[Event]) -> None:
    """The warden is the only writer."""
    log, former = paths.history_files(repo)
    lines = "".join(json.dumps({"format": HISTORY_FORMAT, **encode(event)}) + "\n" for event in events).encode()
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
    """Return who last started a container through the gate, or for whom they did. Only root can ask."""
    # In the order in which a line travels, so that one that moves meanwhile is not missed.
    for file in (*log_files(paths.gate_counters(repo)), *paths.history_files(repo)):
        events = parse_events(read_end(file), container_id)
        if starts := [event for event in events if event.action in ("start", "restart")]:
            return max(starts).owner or max(starts).account
    return None


def read_end(file: Path, most_bytes: int = 2 * MOST_BYTES) -> bytes:
    try:
        with open(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - most_bytes))
            return stream.read()
    except FileNotFoundError:
        return b""


def doorbell_of(repo: str) -> Path:
    """The warden answers a ring once it has brought the repo's history up to date."""
    return paths.gate_counters(repo).with_name("history.request")


def engine_events(repo: str) -> list[Event]:
    messages = recent_events(paths.engine_socket(repo), _FILTERS, _ANSWER_SECONDS)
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
        owner=facts.get(OWNER_LABEL, "")[:LONGEST_OWNER],
        signal=_number(facts.get("signal", "")) if action == "kill" else 0,
        exit_code=_number(facts.get("exitCode", "")) if action == "die" else 0,
    )


def from_audit_entry(entry: Mapping[str, Any]) -> Event | None:
    """Members cannot read the audit log, so what it says of their containers is passed on."""
    if entry["event"] not in (STOP, *POOL_EVENTS):
        return None
    facts = {"id": entry["id"], "name": entry["container"], "account": entry["account"], "reason": entry["reason"]}
    event = "stopped" if entry["event"] == STOP else entry["event"]
    return Event(_ns(entry["time"]), event, serial=entry.get("serial", 0), **facts)


class _Bookmark(NamedTuple):
    inode: int
    offset: int


def _read_audit_log(repo: str, bookmark: _Bookmark | None) -> tuple[list[Event], _Bookmark]:
    """Return what is new since `bookmark`, and the next one."""
    log, name, mark = LedgerFile(paths.LEDGER).log, json.dumps(repo).encode(), _Bookmark(0, 0)
    events: list[Event] = []
    # The first is where logrotate puts it.
    for file in (log.with_name(f"{log.name}.1"), log):
        with contextlib.suppress(FileNotFoundError), open(file, "rb") as stream:
            status = os.fstat(stream.fileno())
            if bookmark and bookmark.inode == status.st_ino and bookmark.offset <= status.st_size:
                offset = stream.seek(bookmark.offset)
            elif file == log:
                offset = stream.seek(0 if bookmark else max(0, status.st_size - _AUDIT_TAIL_BYTES))
            else:
                continue
            for line in (line for line in stream if line.endswith(b"\n")):
                offset += len(line)
                events += _audit_events(repo, line) if name in line else ()
            mark = _Bookmark(status.st_ino, offset)
    return events, mark


def _audit_events(repo: str, line: bytes) -> list[Event]:
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        entry = json.loads(line)
        if entry["repo"] == repo and (event := from_audit_entry(entry)):
            return [event]
    return []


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
    if state.get("Error") and not state["Running"]:
        # The engine keeps no time for a start that failed.
        own, error = [event for event in (*known, *events) if event.id == container["Id"]], state["Error"]
        if not any(error[:100].rstrip(".") in event.reason and event.ns + SECOND > finished for event in own):
            events.append(Event(max(own).ns + 1, "asked", action="fail", reason=error, **facts))
    return events


def this_boot() -> Event:
    """Process 1 tells, since a host that is a container or a WSL distribution boots while its kernel runs on."""
    ticks = int(Path("/proc/1/stat").read_text().rpartition(")")[2].split()[19])
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return Event(time.time_ns() - int(age * SECOND), "boot", kind="host", id=f"{boot_id()}/{ticks}")


class Historian:
    """One repo's duty. Each source tells all that it remembers, so nothing is lost while the warden restarts."""

    def __init__(self, repo: str, uptime: Callable[[], float] = time.monotonic) -> None:
        self._repo, self._uptime, self._doorbell = repo, uptime, Doorbell(doorbell_of(repo))
        # What the engine has told already. None until the history's end has been read.
        self._known: set[Event] | None = None
        self._bookmark: _Bookmark | None = None
        self._memory_kills = 0
        self._signs: object = None
        self._wake_at = self._busy_until = 0.0

    def take_turn(self, changes: Changes) -> Again:
        now, data = self._uptime(), read_host_config().engine_data(self._repo)
        stores, requests = (
            [containers_folder(data), volumes_folder(data)],
            log_files(paths.gate_counters(self._repo))[0],
        )
        signs = cgroups.containers(self._repo), fingerprint(stores)
        if now < self._wake_at or signs != self._signs or requests.exists():
            self._signs, self._busy_until = signs, now + _LINGER_SECONDS
        listens, rings, is_whole = self._doorbell.install(), self._doorbell.rings(), False
        # Writing would make a folder that is missing, and `cp -a` would put the copy that is being restored inside it.
        if paths.STATE_DIR.exists():
            with changes.warning_of(f"The job history of repo {self._repo} is not up to date."):
                is_whole = self._add_news(asks_engine=now < self._busy_until or rings > 0)
        self._doorbell.answer(rings)
        if not is_whole:
            self._busy_until = self._uptime() + 2 * _LINGER_SECONDS
        seconds = _LINGER_SECONDS if not is_whole else _BUSY_SECONDS if now < self._busy_until else _QUIET_SECONDS
        self._wake_at = self._uptime() + seconds
        folders, readable = [*stores, cgroups.jobs_cgroup(self._repo)], [self._doorbell] if listens else []
        return Again(seconds, folders, [requests, self._doorbell.path], readable, _SETTLE_SECONDS)

    def _add_news(self, asks_engine: bool) -> bool:
        """Return False where the engine has yet to answer."""
        kills, known, news = self._count_memory_kills(), self._known, []
        audited, bookmark = _read_audit_log(self._repo, self._bookmark)
        if known is None:
            known = set(parse_events(read_end(paths.history_files(self._repo)[0], _TAIL_BYTES)))
            boot, serial = this_boot(), max((event.serial for event in known), default=0)
            news += [boot] if known and all(event.id != boot.id for event in known) else []
            audited, self._memory_kills = [event for event in audited if event.serial > serial], kills
        with taken_requests(paths.gate_counters(self._repo)) as requests:
            told = self._ask_engine(known) if asks_engine else known
            news += [*audited, *parse_events(requests), *(told or known) - known]
            # The engine misses such a kill now and then, where the cgroup goes before it looks.
            if kills > self._memory_kills and all(event.event != "oom" for event in news):
                news.append(Event(time.time_ns(), "oom"))
            if news:
                append_events(self._repo, sorted(news, key=lambda event: (event.ns, event.serial)))
        self._known, self._bookmark, self._memory_kills = known if told is None else told, bookmark, kills
        return told is not None

    def _ask_engine(self, known: set[Event]) -> set[Event] | None:
        try:
            # Asking a daemon that is stopped, or stopping, would start it.
            return set(engine_events(self._repo)) if systemd.running_units(unit_names.engine(self._repo)) else known
        except GpugateError:
            return None

    def _count_memory_kills(self) -> int:
        counts = read_text(cgroups.cgroup_of(self._repo) / "memory.events") or ""
        return sum(map(int, re.findall(r"^oom_kill (\d+)$", counts, re.MULTILINE)))


def _ns(text: str) -> int:
    """Docker writes up to nine decimals, which Python 3.9 cannot read."""
    whole, _point, fraction = text.removesuffix("Z").partition(".")
    return int(read_time(f"{whole}Z").timestamp()) * SECOND + int(fraction.ljust(9, "0"))


def _number(text: str) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 4 else 0
