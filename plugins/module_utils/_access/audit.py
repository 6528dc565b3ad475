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
from .._base.times import format_time
from .grants import ACTIVE, ARRIVING, EXPIRED, STATES, Grant

AUDIT_FORMAT = 1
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
                yield _event(grant), grant
            continue
        if previous.terms != grant.terms:
            yield "change", grant
        if previous.cards | previous.lent != grant.cards | grant.lent:
            yield "move", grant
        if previous.state != grant.state:
            yield _event(grant), grant


def _event(grant: Grant) -> str:
    return "borrow" if grant.lent_by and grant.state == ARRIVING else STATES[grant.state].event


def entry(event: str, subject: Mapping[str, Any], account: str, now: datetime) -> dict[str, Any]:
    """The ledger adds the serial number."""
    return {"format": AUDIT_FORMAT, "time": format_time(now), "account": account, "event": event, **subject}


def stop_entry(container: Mapping[str, Any], reason: str, account: str, now: datetime) -> dict[str, Any]:
    return container_entry("stop", container, reason, account, now)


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
