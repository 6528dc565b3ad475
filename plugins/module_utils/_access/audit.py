"""The audit log: one JSON line for each thing that happened to a grant, job, member or card. Lines are only added."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from .._base.errors import GpugateError
from .._base.glossary import Glossary
from .._base.times import format_time
from .grants import ACTIVE, ARRIVING, EXPIRED, STATES, Grant

AUDIT_FORMAT = 1
_TAIL_BYTES = 256 * 1024

# A grant's entering a state is an event too, which STATES names.
EVENTS: Glossary[str] = Glossary()
GRANT = EVENTS.define("grant", "A grant is made, or an expired one is renewed.")
REVOKE = EVENTS.define("revoke", "A grant is taken away.")
CHANGE = EVENTS.define("change", "A grant's terms change, such as `exclusive` or `until`.")
MOVE = EVENTS.define("move", "A grant follows its name to other cards.")
BORROW = EVENTS.define("borrow", "A loan with `lent_by` begins. It is logged in place of `await`.")
STOP = EVENTS.define("stop", "gpugate is about to stop a container. The line is written before the first signal.")
QUEUE = EVENTS.define("queue", "A container joins the pool's queue.")
DEQUEUE = EVENTS.define("dequeue", "A container leaves the queue without getting a card.")
CLAIM = EVENTS.define("claim", "A container gets cards from the pool.")
RELEASE = EVENTS.define("release", "A container gives its cards back to the pool.")
JOIN = EVENTS.define("join", "An account becomes a member of a repo.")
LEAVE = EVENTS.define("leave", "An account ceases to be a member.")
FAULT = EVENTS.define("fault", "A card develops a fault.")
RECOVER = EVENTS.define("recover", "A card's fault ends.")


def events_between(before: Sequence[Grant], after: Sequence[Grant]) -> Iterator[tuple[str, Grant]]:
    old = {grant.key: grant for grant in before}
    remaining = {grant.key for grant in after}
    yield from ((REVOKE, grant) for grant in before if grant.key not in remaining)
    for grant in after:
        previous = old.get(grant.key)
        if previous is None or (previous.state == EXPIRED and grant.state != EXPIRED):
            yield GRANT, grant
            if grant.state != ACTIVE:
                yield _event(grant), grant
            continue
        if previous.terms != grant.terms:
            yield CHANGE, grant
        if previous.cards | previous.lent != grant.cards | grant.lent:
            yield MOVE, grant
        if previous.state != grant.state:
            yield _event(grant), grant


def _event(grant: Grant) -> str:
    return BORROW if grant.lent_by and grant.state == ARRIVING else STATES[grant.state].event


def entry(event: str, subject: Mapping[str, Any], account: str, now: datetime) -> dict[str, Any]:
    """The ledger adds the serial number."""
    return {"format": AUDIT_FORMAT, "time": format_time(now), "account": account, "event": event, **subject}


def stop_entry(container: Mapping[str, Any], reason: str, account: str, now: datetime) -> dict[str, Any]:
    return container_entry(STOP, container, reason, account, now)


def container_entry(
    event: str, container: Mapping[str, Any], reason: str, account: str, now: datetime
) -> dict[str, Any]:
    blank = _blank(container["repo"], next(iter(container["devices"]), ""), reason)
    return entry(event, {**blank, **container}, account, now)


def member_entry(repo: str, event: str, member: str, reason: str, account: str, now: datetime) -> dict[str, Any]:
    return entry(event, {**_blank(repo, "", reason), "member": member}, account, now)


def card_entry(
    event: str, address: str, known_as: Sequence[str], kind: str, cause: str, account: str, now: datetime
) -> dict[str, Any]:
    return entry(event, {**_blank("", "", cause), "cards": list(known_as), "card": address, "kind": kind}, account, now)


def _blank(repo: str, device: str, reason: str) -> dict[str, Any]:
    """Programs that read the log count on a grant's fields in every line."""
    return {**Grant(repo, device, reason=reason).to_record(), "state": ""}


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
            f"Cannot add to {log}: {error.strerror}. The ledger keeps the entries and takes no further change "
            "until they are logged. Free space or repair that filesystem, then run again."
        ) from error
