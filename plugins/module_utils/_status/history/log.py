"""A repo's history: one JSON line for each thing that happened. Only root and the repo's members can read it."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from ..._common import paths
from ..._common.errors import GpugateError
from ..._common.files import make_directory
from ..._gate.requests_log import log_files
from ..._repos.groups import find_group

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
