"""The contract between a duty and the warden's runner.

A duty is a function that takes one turn, and returns when to take the next. It has no loop, sleep or error handling of
its own. It may raise, and it may block, since each turn has a thread. It logs through `Changes`: an action each time,
and a warning only when it is news.
"""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple, Protocol

from .changes import Changes
from .errors import GpugateError

log = logging.getLogger(__name__)


class Readable(Protocol):
    def fileno(self) -> int: ...


class Again(NamedTuple):
    """After `seconds`, or as soon as one of the others says so."""

    seconds: float
    # An entry comes into one of these, leaves it, or gets another mode or owner. The folder need not exist yet.
    folders: Collection[Path] = ()
    # One of these is made, replaced or removed, or gets another mode or owner.
    files: Collection[Path] = ()
    # One of these has something to read. The duty must read it, or it is called again at once.
    readable: Collection[Readable] = ()
    # How long after such a sign the turn comes, so that a burst costs one turn, and an `rm -r` is not raced.
    settle_seconds: float = 0.0


Duty = Callable[[Changes], Again]
# Runs work that no turn may wait for. Tests put a list's `append` in its place.
Spawn = Callable[[Callable[[], object]], object]


class Bell:
    """Lets another thread call a duty, which returns it among `readable` and clears it as its turn begins."""

    def __init__(self) -> None:
        outlet, inlet = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._outlet, self._inlet = open(outlet, "rb", 0), open(inlet, "wb", 0)  # noqa: SIM115

    def fileno(self) -> int:
        return self._outlet.fileno()

    def ring(self) -> None:
        self._inlet.write(b".")

    def clear(self) -> None:
        self._outlet.read(1 << 16)

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):
            self._outlet.close()
            self._inlet.close()


def in_a_thread(work: Callable[[], object]) -> None:
    def attempt() -> None:
        try:
            work()
        except (GpugateError, OSError) as error:
            log.error("%s", error)

    threading.Thread(target=attempt, daemon=True).start()


def fingerprint(files: Collection[Path]) -> list[tuple[object, ...]]:
    """Return something that differs once one of the files has changed, so that a turn can end early."""
    marks: list[tuple[object, ...]] = []
    for file in files:
        with contextlib.suppress(OSError):
            status = file.stat()
            # A device's times change with use.
            marks.append((file, status.st_ino, status.st_rdev or (status.st_mtime_ns, status.st_size)))
    return marks
