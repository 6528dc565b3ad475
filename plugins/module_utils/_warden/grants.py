"""Following the clock, the hardware and the store."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from .._access.enforce import reconcile
from .._access.grants import troubles
from .._access.host import Host
from .._access.planning import next_turning_point, on_their_way
from .._base import paths
from .._base.errors import GpugateError
from .._cards.catalog import Catalog
from .._cards.live import evidence
from .._system.inotify import FolderWatch
from .duty import LOOK_SECONDS

log = logging.getLogger(__name__)

_RECHECK_SECONDS = 60.0
_RETRY_SECONDS = 5.0


def keep_grants(host: Host, changed: threading.Event) -> NoReturn:
    watch, keeper = FolderWatch(), GrantKeeper(host)
    while True:
        if keeper.take_turn():
            changed.set()
        watch.sleep((paths.CDI_DIR, Path("/dev"), Path("/dev/dri")), keeper.seconds_to_sleep())


class GrantKeeper:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._catalog = Catalog({}, ())
        self._seen: list[tuple[object, ...]] | None = None
        self._due = 0.0
        self._next_end: datetime | None = None
        self._said: list[str] = []

    def take_turn(self) -> bool:
        """Reconcile if anything may have changed, and return whether it may have."""
        host = self._host
        current = fingerprint([host.ledger.path, host.terms_file, *evidence(self._catalog)])
        has_ended = self._next_end is not None and host.now() >= self._next_end
        if current == self._seen and host.uptime() < self._due and not has_ended:
            return False
        self._seen, self._next_end = current, None
        try:
            found = reconcile(host)
        except (GpugateError, OSError) as error:
            log.error("%s", error)
            self._due = host.uptime() + _RETRY_SECONDS
            return True
        # No file tells when the last job has left a card that is on its way to another repo.
        pause = LOOK_SECONDS if on_their_way(found.store.grants) else _RECHECK_SECONDS
        self._catalog, self._due = found.live.catalog, host.uptime() + pause
        self._next_end = next_turning_point(found.store.grants, found.now)
        said, self._said = self._said, troubles(found.store.grants, found.now)
        for trouble in self._said:
            if trouble not in said:
                log.warning("%s", trouble)
        return True

    def seconds_to_sleep(self) -> float:
        until_end = (self._next_end - self._host.now()).total_seconds() if self._next_end else LOOK_SECONDS
        return max(0, min(LOOK_SECONDS, until_end))


def fingerprint(files: Iterable[Path]) -> list[tuple[object, ...]]:
    marks: list[tuple[object, ...]] = []
    for file in files:
        try:
            status = file.stat()
        except OSError:
            continue
        # A device's times change with use.
        marks.append((file, status.st_ino, status.st_rdev or (status.st_mtime_ns, status.st_size)))
    return marks
