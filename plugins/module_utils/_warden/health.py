"""Following each card's health. It has a thread of its own, since the worst faults hang the sampler's question."""

from __future__ import annotations

import contextlib
import logging
import queue
import time
from collections.abc import Sequence
from dataclasses import replace

from .._access.ledger import Ledger
from .._access.masks import align_masks
from .._base import paths
from .._base.changes import Changes
from .._base.errors import GpugateError
from .._base.files import read_text, write_atomically
from .._cards.gpu import Gpu
from .._cards.health import Health, HealthRecord, KernelLog, after_event, after_report, read_health
from .._cards.live import read_live_devices
from .._system.machine import boot_id
from .duty import LOOK_SECONDS, Mender

log = logging.getLogger(__name__)


class HealthKeeper:
    def __init__(self) -> None:
        self._reports: queue.SimpleQueue[Sequence[Gpu]] = queue.SimpleQueue()
        self._kernel_log = KernelLog()
        self._record = HealthRecord(boot_id())
        with contextlib.suppress(GpugateError):
            if (stored := read_health(paths.HEALTH)).boot == self._record.boot:
                self._record = stored
        self._has_news = False
        self._said: list[str] = []

    def hear(self, gpus: Sequence[Gpu]) -> None:
        self._reports.put(gpus)

    def keep(self) -> None:
        mender = Mender()
        while True:
            mender.mend(lambda changes: self.take_turn(time.monotonic(), changes))
            time.sleep(LOOK_SECONDS)

    def take_turn(self, uptime: float, changes: Changes) -> None:
        """The last boot's cordons stand until there is news of this one."""
        while not self._reports.empty():
            cards = after_report(self._record.cards, self._reports.get(), uptime)
            self._record, self._has_news = replace(self._record, cards=cards), True
        with changes.warning_of("XIDs go unseen, since the kernel's log cannot be read."):
            for event in self._kernel_log.new_events():
                if event.sequence > self._record.sequence:
                    cards = _identified(after_event(self._record.cards, event, uptime))
                    self._record = replace(self._record, sequence=event.sequence, cards=cards)
                    self._has_news |= event.address is not None
        if self._has_news:
            self._say()
            self._store(changes)
            self._has_news = False

    def _say(self) -> None:
        cards = self._record.cards
        found = [fault.describe(address) for address, card in cards.items() for fault in card.faults(address)]
        for remark in found:
            if remark not in self._said:
                log.warning("%s", remark)
        for remark in self._said:
            if remark not in found:
                log.info("No longer so: %s", remark)
        self._said = found

    def _store(self, changes: Changes) -> None:
        """A host that has never had a fault has no record."""
        text, stored = self._record.to_text(), read_text(paths.HEALTH)
        if text != stored and (self._said or stored is not None) and paths.STATE_DIR.exists():
            with Ledger(paths.GRANTS).lock():
                write_atomically(paths.HEALTH, text)
                align_masks(changes)


def _identified(health: Health) -> Health:
    """The kernel's log gives only the address of a card, and grants know it by its UUID."""
    if all(len(card.known_as) > 1 for card in health.values()):
        return health
    best_name = read_live_devices().card_map.best_name
    return {
        address: replace(card, known_as=tuple(sorted({*card.known_as, *map(best_name, card.known_as)})))
        for address, card in health.items()
    }
