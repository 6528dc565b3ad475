"""The pool's duty, and what a gate may ask of it."""

from __future__ import annotations

import logging
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from ...._common.errors import GpugateError
from ...._enforcement.host import Host
from ...._grants.pool.claims import RUNNING, Claim, read_book, write_book
from ...._grants.pool.decision import Leave
from ...._grants.pool.life import Result
from ...._grants.pool.names import own_wish
from ...._system.inotify import FolderWatch
from ..duty import LOOK_SECONDS, Mender
from .conditions import Cards
from .engines import Engines
from .keeper import PoolKeeper, Spawn

log = logging.getLogger(__name__)

# Each addition rewrites the store, which sets other duties to work. So the entries of a busy moment go in together.
_LOG_SECONDS = 2.0


def _in_a_thread(work: Callable[[], object]) -> None:
    def or_die() -> None:
        try:
            work()
        except Exception:
            # A claim whose errand never reports would keep its cards for good.
            log.exception("The warden failed, and systemd starts it again.")
            os._exit(1)

    threading.Thread(target=or_die, daemon=True).start()


class PoolDuty:
    def __init__(self, host: Host, engines: Engines, cards: Cards | None = None, spawn: Spawn = _in_a_thread) -> None:
        self._host, self._engines = host, engines
        self._keeper = PoolKeeper(host, self._engines, cards or Cards(), spawn)
        self._log_at: float | None = None

    def keep(self) -> None:
        watch, mender, host = FolderWatch(), Mender(), self._host

        def follow(_changes: object) -> None:
            while host.terms_file.exists() or host.claims_file.exists():
                folders = {host.claims_file.parent, *self._engines.folders(read_book(host.claims_file).claims)}
                # Before the look, so that no end falls between the two.
                watch.sleep(folders, 0)
                self.take_turn()
                watch.sleep(folders, LOOK_SECONDS)

        while True:
            mender.mend(follow)
            time.sleep(LOOK_SECONDS)

    def take_turn(self) -> None:
        self._keeper.take_turn()
        if read_book(self._host.claims_file).unlogged:
            self._log_at = self._log_at or self._host.uptime() + _LOG_SECONDS
            if self._host.uptime() >= self._log_at:
                self._log_at = None
                self._add_to_audit_log()

    def start(self, repo: str, container: str, restart: dict[str, str] | None = None) -> dict[str, Any]:
        """Start a container of the pool's, or queue it. All but `repo` is the gate's word, and is looked up."""
        asked = self._claim_for(repo, container)
        is_restart = restart is not None and read_book(self._host.claims_file).find(repo, container) is not None
        query = urlencode({key: value for key, value in (restart or {}).items() if key in ("signal", "t")})
        decision, errand = self._keeper.turn(replace(asked, restart=query) if is_restart else asked)
        if errand:
            report = self._keeper.run(errand)
            if report.result is Result.STARTED:
                return {"state": "started"}
            if report.result is Result.FAILED or (report.result is not Result.UNANSWERED and not asked.queues):
                return {"state": "failed", "error": report.error}
        if decision.refusal:
            raise GpugateError(decision.refusal)
        claim = decision.book.find(repo, container)
        return {"state": "running" if claim and claim.state == RUNNING else "queued"}

    def leave(self, repo: str, container: str, account: str) -> bool:
        """Take a container out of the queue. Return False where it is too late, and it starts or runs."""
        if read_book(self._host.claims_file).find(repo, container) is None:
            return False
        claim = self._keeper.turn(Leave(container, str(account)))[0].book.find(repo, container)
        return claim is None or not claim.holds

    def _claim_for(self, repo: str, container: str) -> Claim:
        job = self._engines.stored(repo, container) if re.fullmatch(r"[0-9a-f]{64}", str(container)) else None
        wish = own_wish(job.cdi_names) if job else None
        if job is None or wish is None or not job.started_at:
            raise GpugateError(f"repo {repo} has no such container that asks for a card of the pool.")
        claim = Claim(repo, job.id, job.name, wish.own_name, account=job.owner or "", asked_at=self._host.now())
        return replace(claim, queues=wish.queues, last_start=job.started_at)

    def _add_to_audit_log(self) -> None:
        host = self._host
        with host.lock():
            book = read_book(host.claims_file)
            host.ledger.add(list(map(dict, book.unlogged)))
            write_book(host.claims_file, replace(book, unlogged=()))
