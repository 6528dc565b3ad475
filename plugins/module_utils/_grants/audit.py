"""The audit log: one JSON line for each thing that happened to a grant. Lines are only ever added."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._common.errors import GpugateError
from .grant import ACTIVE, EXPIRED, MISSING, SUSPENDED, Grant

AUDIT_FORMAT = 1
_ENTERING = {ACTIVE: "resume", EXPIRED: "expire", MISSING: "vanish", SUSPENDED: "suspend"}
_TAIL_BYTES = 256 * 1024


def events_between(before: Sequence[Grant], after: Sequence[Grant]) -> Iterator[tuple[str, Grant]]:
    old = {grant.key: grant for grant in before}
    remaining = {grant.key for grant in after}
    yield from (("revoke", grant) for grant in before if grant.key not in remaining)
    for grant in after:
        previous = old.get(grant.key)
        if previous is None or (previous.state == EXPIRED and grant.state != EXPIRED):
            yield "grant", grant
            if grant.state != ACTIVE:
                yield _ENTERING[grant.state], grant
            continue
        if (previous.exclusive, previous.until) != (grant.exclusive, grant.until):
            yield "change", grant
        if previous.cards != grant.cards:
            yield "move", grant
        if previous.state != grant.state:
            yield _ENTERING[grant.state], grant


def last_serial(log: Path) -> int:
    with contextlib.suppress(FileNotFoundError), open(log, "rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
        for line in reversed(stream.read().splitlines()):
            with contextlib.suppress(KeyError, TypeError, ValueError):
                return int(json.loads(line)["serial"])
    return 0


def append_missing(log: Path, entries: Sequence[dict[str, Any]]) -> None:
    """Append those of the entries that the log does not have yet."""
    logged = last_serial(log)
    lines = "".join(json.dumps(entry, sort_keys=True) + "\n" for entry in entries if entry["serial"] > logged)
    if not lines:
        return
    try:
        with open(os.open(log, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o640), "ab") as stream:
            size = stream.tell()
            # A full disk can tear the last line.
            torn = size and os.pread(stream.fileno(), 1, size - 1) != b"\n"
            stream.write((b"\n" if torn else b"") + lines.encode())
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        raise GpugateError(
            f"Cannot add to {log}: {error.strerror}. The grant store keeps the entries and takes no further change "
            "until they are logged. Free space or repair that filesystem, then run again."
        ) from error
