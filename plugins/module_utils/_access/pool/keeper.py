"""Carrying out what `decide` makes of the pool, and what a gate may ask of it.

Each turn goes in one order, under the grants' lock: withdraw the names that must no longer resolve, write the book, set
the fences, and only then start containers. So the warden can die at any point, and the next turn has nothing to guess.
"""

from __future__ import annotations

import contextlib
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any
from urllib.parse import urlencode

from ..._base import paths
from ..._base.cdi_names import own_wish
from ..._base.errors import GpugateError
from ..._cards.catalog import Device, overlap
from ..._cards.gpu import OK
from ..._cards.sample import CardSample, Sample, fresh_sample, read_sample
from ..._cards.staleness import misfits
from ..._system.inotify import FolderWatch
from ..._warden.duty import LOOK_SECONDS, Mender, attempt
from ..admission import read_admission
from ..enforce import put_on_record, up_to_date
from ..grants import POOL, Grant, trouble
from ..holders import Holder
from ..host import Host, Situation
from ..outages import Outage, outage_of, read_outages
from ..stops import Stop
from .claims import ENDED, RUNNING, STARTING, Book, Claim, read_book, write_book
from .decision import Conditions, Decision, Facts, Leave, Report, Result, Sight, decide, obstacle, standing
from .engines import Engines, Errand
from .standing import by_best_names
from .terms import Pool, Terms, require_terms
from .turns import deadline, idle_deadline

log = logging.getLogger(__name__)

_FRESH_SECONDS = 3.0
_PATIENCE_SECONDS = 5.0


class Cards:
    def conditions(self, grants: Sequence[Grant], now: datetime) -> Conditions:
        sample = None
        with contextlib.suppress(GpugateError):
            sample = read_sample()
        # Nobody chose a card of the pool, so a sick one is passed over whatever gpugate_on_unhealthy says.
        outages = read_outages(paths.STATE_DIR, always_cordon=True)
        return judge_cards(grants, outages, None if sample is None or sample.is_stale() else sample, now)

    def take_sample(self) -> None:
        with contextlib.suppress(GpugateError):
            fresh_sample(_PATIENCE_SECONDS)

    def misfit(self, device: Device) -> str | None:
        return next(misfits(device), None)


def judge_cards(grants: Sequence[Grant], outages: Sequence[Outage], sample: Sample | None, now: datetime) -> Conditions:
    unusable, idle = {}, set()
    for grant in (grant for grant in grants if grant.repo == POOL):
        sampled = {name: card for name in grant.cards if sample and (card := sample.card(name))}
        outage = outage_of(outages, grant.device, grant.cards)
        reasons = (
            trouble(grant, now),
            outage and f"is {outage.state}: {outage.reason}",
            *map(_why_not, sampled.values()),
        )
        if reason := next(filter(None, reasons), None):
            unusable[grant.device] = reason
        idle |= {name for name, card in sampled.items() if card.load.percent == 0}
    return Conditions(unusable, frozenset(idle), sample is not None and sample.age_seconds() <= _FRESH_SECONDS)


def _why_not(card: CardSample) -> str | None:
    if card.state != OK:
        return f"does not work ({card.state.replace('_', ' ')}). `gpugate list --detect` says more."
    owners = sorted({process.account or "a container of the machine's Docker" for process in card.load.outsiders})
    return f"is in use outside the gate, by {', '.join(owners)}. `gpugate top` shows it." if owners else None


Spawn = Callable[[Callable[[], object]], object]

# A glance misses only a container with no claim that leaves a card, and a spec that fits the host again.
_RECHECK, _RECHECK_WHILE_BLOCKED = timedelta(seconds=60), timedelta(seconds=2)


class PoolKeeper:
    def __init__(self, host: Host, engines: Engines, cards: Cards, spawn: Spawn) -> None:
        self._host, self._engines, self._cards, self._spawn = host, engines, cards, spawn
        self._one_at_a_time = threading.Lock()
        # By container id: the errands that are under way, what came of those that are done, and the stops under way.
        self._busy: set[str] = set()
        self._reports: dict[str, Report] = {}
        self._stopping: set[str] = set()
        self._seen: object = None
        self._quiet: tuple[datetime, datetime] | None = None

    def take_turn(self) -> None:
        """Act if anything may have changed."""
        with self._one_at_a_time:
            book, now = read_book(self._host.claims_file), self._host.now()
            if self._quiet and self._quiet[0] <= now < self._quiet[1] and not self._reports:
                grants = self._host.ledger.read().grants
                conditions, sights = self._cards.conditions(grants, now), self._engines.sights(book.claims)
                if self._seen == self._glance(book, grants, require_terms(self._host.terms_file), conditions, sights):
                    return
        self.turn()

    def turn(self, request: Claim | Leave | None = None) -> tuple[Decision, Errand | None]:
        """Return the decision, and any errand for the container that `request` is to start, for the caller to run."""
        # It saves a member's start one look at the host.
        is_sampled = isinstance(request, Claim) and self._has_unsampled_card()
        if is_sampled:
            self._cards.take_sample()
        decision, errands = self._locked_turn(request, trusts_sample=is_sampled)
        if decision.wants_sample:
            self._hand_out(errands)
            self._cards.take_sample()
            decision, errands = self._locked_turn(request, trusts_sample=True)
        own = next((each for each in errands if isinstance(request, Claim) and each.claim.id == request.id), None)
        self._hand_out([errand for errand in errands if errand is not own])
        return decision, own

    def run(self, errand: Errand) -> Report:
        report = self._reports[errand.claim.id] = errand.run(self._engines)
        if report.error:
            log.warning("Cannot %s %s: %s.", "start" if errand.claim.holds else "remove", errand.claim, report.error)
        self._spawn(partial(attempt, self.take_turn))
        return report

    def _has_unsampled_card(self) -> bool:
        book, grants, now = read_book(self._host.claims_file), self._host.ledger.read().grants, self._host.now()
        has_room = sum(len(claim.devices) for claim in book.holding) < len(Pool.of(None, grants, now).devices)
        return has_room and not book.waiting and not self._cards.conditions(grants, now).is_fresh

    def _hand_out(self, errands: Sequence[Errand]) -> None:
        for errand in errands:
            self._spawn(partial(self.run, errand))

    def _locked_turn(self, request: Claim | Leave | None, trusts_sample: bool) -> tuple[Decision, list[Errand]]:
        host = self._host
        # Taking the lock would make a folder that is being restored.
        if not host.ledger.path.exists():
            raise GpugateError(f"{host.ledger.path} is missing, so the pool stands still. Restore it, or run site.yml.")
        with self._one_at_a_time, host.lock():
            is_first, self._quiet = self._seen is None, None
            recorded, terms, found = read_book(host.claims_file), require_terms(host.terms_file), host.look()
            book = replace(recorded, claims=by_best_names(recorded.claims, found.live.card_map))
            if is_first:
                # Nobody has watched the cards while the warden was down.
                book = replace(book, claims=tuple(replace(claim, idle_since=None) for claim in book.claims))
            # As the fences will see them, once the duty that keeps the grants has caught up with the hardware.
            grants = up_to_date(found).store.grants
            reports, conditions = list(self._reports.values()), self._cards.conditions(grants, found.now)
            facts = Facts(
                grants=grants,
                terms=terms,
                holders=found.holders,
                conditions=self._with_misfits(conditions, Pool.of(terms, grants, found.now), found, trusts_sample),
                sights=self._engines.sights(book.claims),
                busy=self._busy - {report.id for report in reports},
                reports=reports,
                account=host.account,
                now=found.now,
            )
            decision = decide(book, facts, request)
            self._carry_out(recorded, decision.book, facts, found)
            errands = self._errands(decision.book, facts, found)
            self._busy.update(errand.claim.id for errand in errands)
            self._seen = self._glance(decision.book, found.store.grants, terms, conditions, facts.sights)
            self._quiet = None if decision.wants_sample else (found.now, _next_due(decision.book, terms, found.now))
            return decision, errands

    def _carry_out(self, recorded: Book, book: Book, facts: Facts, found: Situation) -> None:
        stands = standing(book, facts)
        keep = [claim for claim in book.holding if claim.id in stands and not claim.ending]
        self._engines.withdraw({*facts.terms.shares, *(claim.repo for claim in recorded.holding)}, keep)
        # Before the book, so that a time limit holds on a full disk too.
        for claim in book.holding:
            if claim.ending and claim.id not in self._stopping:
                self._stop(claim, found)
        if book != recorded:
            write_book(self._host.claims_file, book)
        for report in facts.reports:
            self._busy.discard(report.id)
            del self._reports[report.id]
        for step in replace(found, claims=book.holding).fence_steps(facts.grants):
            self._host.set_fence(step)

    def _stop(self, claim: Claim, found: Situation) -> None:
        """One that is between two runs cannot start again, since its name is withdrawn."""

        def stop() -> None:
            try:
                self._host.stop(stops)
            finally:
                self._stopping.discard(claim.id)

        between_runs = Holder(claim.repo, claim.container, claim.id, (claim.name,), claim.cards)
        holder = next((holder for holder in found.holders if holder.id == claim.id), None)
        if holder or claim.id not in {each.id for each in found.claims if each.ending}:
            stops = put_on_record(self._host, [Stop(holder or between_runs, claim.ending, found.store.grace_seconds)])
        if holder:
            self._stopping.add(claim.id)
            self._spawn(partial(attempt, stop))

    def _errands(self, book: Book, facts: Facts, found: Situation) -> list[Errand]:
        pool, errands = Pool.of(facts.terms, facts.grants, facts.now), []
        for claim in book.claims:
            if claim.state not in (STARTING, ENDED) or claim.id in self._busy or claim.rests(facts.now):
                continue
            if claim.state == ENDED:
                errands.append(Errand(claim))
                continue
            why = obstacle(claim, book, facts)
            # A restart policy keeps its cards while they are out of service, as at a boot with a late driver.
            if not (why and claim.resumes and claim.id in standing(book, facts) and not claim.ending):
                names = [name for name, cards in pool.devices.items() if overlap(cards, claim.cards)]
                devices = [found.live.catalog.devices[name] for name in names if name in found.live.catalog.devices]
                errands.append(Errand(claim, devices, why, self._lost_grant(claim, facts.now)))
        return errands

    def _lost_grant(self, claim: Claim, now: datetime) -> str | None:
        """The gate judged the container's other devices when it joined the queue, which may be long ago."""
        others = [name for name in self._engines.stored(claim.repo, claim.id).cdi_names if name != claim.name]
        refusals = map(read_admission(self._host.ledger.path, claim.repo, now).refusal, others) if others else ()
        return next(filter(None, refusals), None)

    def _with_misfits(self, conditions: Conditions, pool: Pool, found: Situation, trusts_sample: bool) -> Conditions:
        """A job that started on a stale spec would run on with no card, or with the wrong one."""
        specs = {name: found.live.catalog.devices[name] for name in pool.devices if name in found.live.catalog.devices}
        stale = {name: f"has a stale spec: {why}." for name, spec in specs.items() if (why := self._cards.misfit(spec))}
        return Conditions({**stale, **conditions.unusable}, conditions.idle_cards, conditions.is_fresh or trusts_sample)

    def _glance(
        self, book: Book, grants: Sequence[Grant], terms: Terms, conditions: Conditions, sights: Mapping[str, Sight]
    ) -> object:
        """All that is cheap to read, and that a turn depends on."""
        watched = {claim.id for claim in book.claims} - self._busy
        idle = conditions.idle_cards if terms.idle_seconds else None
        return watched, grants, terms, conditions.unusable, idle, {key: sights[key] for key in watched & set(sights)}


def _next_due(book: Book, terms: Terms, now: datetime) -> datetime:
    moments = [claim.retry_at for claim in book.claims]
    moments += [when(claim, terms) for claim in book.holding for when in (deadline, idle_deadline)]
    is_blocked = book.claims and (book.unusable or any(claim.ending for claim in book.holding))
    return min([now + (_RECHECK_WHILE_BLOCKED if is_blocked else _RECHECK), *(m for m in moments if m and m > now)])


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

    def start(
        self, repo: str, container: str, restart: dict[str, str] | None = None, uid: int = 0, account: str = ""
    ) -> dict[str, Any]:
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
