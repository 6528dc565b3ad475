"""The record of what a gate decided: lines for the journal, counters, and who asked to start, stop or remove what."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .._base.codec import Codec
from .._base.errors import GpugateError
from .._base.files import locked
from .policy.calls import Call

_STDERR = 2
_LONGEST_REASON = 500
# /run is memory, and the warden may be down.
_MOST_BYTES = 4 * 2**20


@dataclass(frozen=True)
class _Counts:
    refusals: int = 0
    admitted_devices: int = 0


COUNTERS = tuple(asdict(_Counts()))
_COUNTS_FILE = Codec(_Counts, 1, "Remove it, and the gate counts from zero.")


def read_counters(path: Path) -> dict[str, int]:
    # A gate that has counted nothing has no file.
    return asdict(_COUNTS_FILE.read(path) or _Counts())


def _count_one(counter: str, path: Path) -> None:
    with locked(path.with_suffix(".lock"), timeout=1):
        try:
            counts = read_counters(path)
        except GpugateError:
            counts = asdict(_Counts())
        _COUNTS_FILE.write(path, _Counts(**{**counts, counter: counts[counter] + 1}))


def container_actions(call: Call, container: dict[str, Any]) -> list[dict[str, Any]]:
    """`container` is the engine's description. What the engine will refuse, or find nothing to do for, is left out."""
    action = "remove" if call.route.method == "DELETE" else call.route.path.rpartition("/")[2]
    is_running = bool((container.get("State") or {}).get("Running"))
    takes_effect = {
        "start": not is_running,
        "restart": True,
        "stop": is_running,
        "kill": is_running,
        "remove": not call.is_set("link") and (call.is_set("force") or not is_running),
    }
    if not takes_effect[action]:
        return []
    subject = {"action": action, "kind": "container", "id": container["Id"], "name": container.get("Name", "")[1:]}
    if action in ("start", "restart"):
        return [{**subject, "auto_remove": bool(container["HostConfig"].get("AutoRemove"))}]
    mounts = container.get("Mounts") or () if action == "remove" and call.is_set("v") else ()
    # The engine takes only the anonymous ones along, whose names are as long as an ID.
    return [subject, *(volume_removal(mount["Name"]) for mount in mounts if len(mount.get("Name", "")) == 64)]


def failed_start(container: dict[str, Any], error: str | bytes) -> dict[str, Any]:
    """`error` is its words, or the body of a response."""
    if isinstance(error, bytes):
        try:
            error = str(json.loads(error)["message"])
        except (KeyError, TypeError, ValueError):
            error = "the daemon gave no reason"
    subject = {"action": "fail", "kind": "container", "id": container["Id"], "name": container.get("Name", "")[1:]}
    return {
        **subject,
        "reason": error[:_LONGEST_REASON],
        "auto_remove": bool(container["HostConfig"].get("AutoRemove")),
    }


def volume_removal(name: str) -> dict[str, Any]:
    return {"action": "remove", "kind": "volume", "id": name, "name": name}


def pruning(kind: str) -> dict[str, Any]:
    return {"action": "prune", "kind": kind}


def log_files(counters_path: Path) -> tuple[Path, Path]:
    """Return the file that the gate adds to, and the one that the warden is working on."""
    return counters_path.with_name("requests.log"), counters_path.with_name("requests.taken")


def add_requests(requests: Sequence[Mapping[str, Any]], counters_path: Path) -> None:
    log = log_files(counters_path)[0]
    lines = "".join(json.dumps({"ns": time.time_ns(), "event": "asked", **each}) + "\n" for each in requests)
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW
    with locked(log.with_suffix(".lock"), timeout=1), open(os.open(log, flags, 0o600), "a", encoding="ascii") as stream:
        if stream.tell() < _MOST_BYTES:
            stream.write(lines)


@contextlib.contextmanager
def taken_requests(counters_path: Path) -> Iterator[bytes]:
    """Give the lines that wait. They are forgotten only if the block succeeds."""
    log, taken = log_files(counters_path)
    if log.exists() and not taken.exists():
        with locked(log.with_suffix(".lock"), timeout=1):
            log.rename(taken)
    if not taken.exists():
        yield b""
        return
    with open(os.open(taken, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
        yield stream.read(2 * _MOST_BYTES) or b""
    taken.unlink()


class Journal:
    def __init__(self, repo: str, descriptor: int = _STDERR) -> None:
        self._repo = repo
        self._descriptor = descriptor
        self._counting = threading.Lock()

    def log(self, event: str, **fields: object) -> None:
        line = json.dumps({"event": event, "repo": self._repo, **fields}) + "\n"
        try:
            os.write(self._descriptor, line.encode())
        except OSError:
            return  # There is nowhere left to say so.

    def record(self, actions: Sequence[Mapping[str, Any]], counters_path: Path) -> None:
        """Say who asks for what. A start has its own line in the journal, where it takes a card or is refused."""
        for action in actions:
            if action["action"] not in ("start", "fail"):
                self.log("asked", **action)
        try:
            add_requests(actions, counters_path)
        except (OSError, GpugateError) as error:
            self.log("error", message=f"Cannot record a request beside {counters_path}: {error}")

    def count(self, counter: str, path: Path) -> None:
        try:
            with self._counting:
                _count_one(counter, path)
        except (OSError, GpugateError) as error:
            self.log("error", message=f"Cannot count in {path}: {error}")
