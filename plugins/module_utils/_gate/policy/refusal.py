"""How the gate says no, and the limits on what one repo may ask of it, as in docs/reference/docker.md."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..._base.errors import GpugateError

MAX_CONNECTIONS = 4000
# Requests that may last, of which an attached run in the queue has three. The other connections stay free for the rest.
MAX_STREAMS = 3500
MAX_NAME_LENGTH = 255
MAX_HEAD_BYTES = 64 * 1024
MAX_JSON_BYTES = 1024 * 1024
MAX_JSON_DEPTH = 32
MOST_SHARED_PORTS = 256
# For a request's head and JSON body, from their first byte. Uploads, streams and idle connections have no time limit.
MAX_REQUEST_SECONDS = 30.0

_LONGEST_QUOTE = 200
_MOST_LISTED = 20


class Refusal(GpugateError):
    """A request that is not forwarded. The message says what was refused and what to use instead.

    It goes to the journal too, so it names fields, paths and devices, and never quotes a value that may be a secret.
    """

    def __init__(self, message: str, status: int = 403) -> None:
        super().__init__(message)
        self.status = status


class HardwareRefusal(Refusal):
    """A way to reach hardware other than by CDI name. Whoever knows the repo's grants adds the right spelling."""

    def __init__(self, message: str, node: str = "") -> None:
        super().__init__(message)
        self.node = node


class Refusals(Refusal):
    """All the faults of a request, or of a part of it. `rest` is what passed, so that later rules can judge that."""

    def __init__(self, faults: Sequence[Refusal], rest: Any = None) -> None:
        lines = list(dict.fromkeys(map(str, faults)))
        more = [f"and {len(lines) - _MOST_LISTED} more."] if len(lines) > _MOST_LISTED else []
        listed = "\n- ".join([f"this request has {len(lines)} faults:", *lines[:_MOST_LISTED], *more])
        super().__init__(lines[0] if len(lines) == 1 else listed, max(fault.status for fault in faults))
        self.faults = faults
        self.rest = rest


class Faults:
    """Gathers refusals, so that one failed run names them all. Whoever makes one must call `raise_all`."""

    def __init__(self) -> None:
        self.found: list[Refusal] = []

    def add(self, refusal: Refusal) -> Any:
        """Return what passed in spite of it, if anything did."""
        if isinstance(refusal, Refusals):
            self.found += refusal.faults
            return refusal.rest
        self.found.append(refusal)
        return None

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """A refusal ends the block, and not the judging."""
        try:
            yield
        except Refusal as refusal:
            self.add(refusal)

    def raise_all(self, rest: Any = None) -> None:
        if self.found:
            raise Refusals(self.found, rest)


def quoted(text: str) -> str:
    """Quote a client's text so that it can neither break a log line nor drive a terminal."""
    return json.dumps(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")
