"""The pool's duty: carrying out what `decide` makes of the pool, and what a gate may ask of it.

Each turn goes in one order, under the ledger's lock: close what must close, write the book, open the fences, and only
then start containers. So the warden can die at any point, and the next turn has nothing to guess.
"""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import urlencode

from ..._base import paths
from ..._base.changes import Changes
from ..._base.duty import Again, Bell, Spawn, fingerprint, in_a_thread
from ..._base.errors import GpugateError
from ..._base.wishes import own_wish
from ..._cards.catalog import overlap
from ..._declare.grants import POOL, Terms
from ..enforce import Stopper, enforce, settled
from ..holders import Holder
from ..host import Host, Look
from ..stops import Stop
from .checks import StartChecks
from .claims import ENDED, RUNNING, STARTING, Book, Claim, by_best_names, by_the_clock, read_book, write_book
from .decision import Decision, Facts, Leave, Plea, Rename, decide, obstacle
from .engines import Engines, Errand
from .gauges import Gauges
from .life import Report, Result, Sight
from .limits import deadline, idle_deadline, over_deadline
from .offer import Pool, Traits

log = logging.getLogger(__name__)

# A glance misses only a container with no claim that leaves a card, and a spec that fits the host again.
_GLANCE_SECONDS, _LOOK_SECONDS, _BLOCKED_SECONDS = 1.0, 60.0, 2.0
# The entries of a busy moment go into the audit log together.
_LOG_SECONDS = 2.0
# How long a lent card stays its owner's after they have asked for it, while their job starts.
_WANTED_SECONDS = 10.0
# The most of a time limit that a power cut can leave uncounted.
_STAMP_SECONDS = 300.0


@dataclass(eq=False)
class _Ticket:
    """One turn serves all who wait for it, so a flood of one repo's requests costs another repo one turn."""

    plea: Plea
    decision: Decision | None = None
    # The start that was asked for, which the asker runs itself.
    errand: Errand | None = None


class PoolKeeper:
    def __init__(self, host: Host, engines: Engines, gauges: Gauges, spawn: Spawn = in_a_thread) -> None:
        self._host, self._engines, self._gauges, self._spawn = host, engines, gauges, spawn
        self._one_at_a_time, self._bell = threading.Lock(), Bell()
        self._stopper, self._checks = Stopper(host, spawn), StartChecks(engines, host.uptime, spawn, self._call)
        self._tickets: list[_Ticket] = []
        # By container id: the errands that are under way, and what came of those that are done.
        self._busy: set[str] = set()
        self._reports: dict[str, Report] = {}
        self._pool: Pool | None = None
        self._signs: object = None
        self._due, self._is_called = 0.0, False
        self._log_at: float | None = None
        # Until when each of these cards is its owner's. An earlier warden may have just promised any.
        self._wanted: dict[str, float] = {}
        self._wary_until = host.uptime() + _WANTED_SECONDS
        self._warnings: list[str] = []

    def take_turn(self, changes: Changes) -> Again:
        """Act if anything may have changed."""
        host, files = self._host, [self._host.ledger.path, self._host.claims_file]
        self._bell.clear()
        book = read_book(host.claims_file)
        if not (
            book.claims
            or book.unlogged
            or any(grant.owner == POOL or grant.lend_idle for grant in host.ledger.read().grants)
        ):
            return Again(_LOOK_SECONDS, files=files)
        with self._one_at_a_time:
            is_due = self._is_called or host.uptime() >= self._due or self._glance(book) != self._signs
        if is_due:
            self._turn()
        book, changes.warnings = read_book(host.claims_file), list(self._warnings)
        with changes.warning_of("The pool's events wait to be added to the audit log."):
            self._add_to_audit_log(book)
        seconds = min(_GLANCE_SECONDS, max(0.0, self._due - host.uptime()))
        return Again(seconds, self._engines.folders(book.claims), files, [self._bell])

    # What a gate may ask. All but `repo` is the gate's word, and the container is looked up.

    def start(
        self, repo: str, container: str, restart: dict[str, str] | None, uid: int, account: str, by: str = ""
    ) -> dict[str, Any]:
        """Start a container of the pool's, or queue it."""
        asked, book = (
            replace(self._claim_for(repo, container), uid=uid, account=account, by=by),
            read_book(self._host.claims_file),
        )
        if restart is not None and book.find(repo, container):
            asked = replace(asked, restart=urlencode([each for each in restart.items() if each[0] in ("signal", "t")]))
        elif asked.queues and self._engines.stored(repo, container).ports:
            taken = self._engines.taken_ports(repo, book.holding)
            asked = replace(asked, hindrance=self._engines.port_obstacle(asked, taken) or "")
        decision, errand = self._plead(asked)
        if errand:
            report = self._run(errand)
            if report.result is Result.STARTED:
                return {"state": "started"}
            if report.result is Result.FAILED or (report.result is not Result.UNANSWERED and not asked.queues):
                return {"state": "failed", "error": report.error}
        if container in decision.refusals:
            raise GpugateError(decision.refusals[container])
        claim = decision.book.find(repo, container)
        return {"state": "running" if claim and claim.state == RUNNING else "queued"}

    def leave(self, repo: str, container: str, account: str) -> bool:
        """Take a container out of the queue. Return False where it is too late, and it starts or runs."""
        if read_book(self._host.claims_file).find(repo, container) is None:
            return False
        claim = self._plead(Leave(container, account))[0].book.find(repo, container)
        return claim is None or not claim.holds

    def want(self, repo: str, container: str) -> bool:
        """Take back the lent cards that a container is to start on. Return whether they are empty yet."""
        names, host = self._engines.stored(repo, _checked(container)).cdi_names, self._host
        cards = {card for g in host.ledger.read().grants if g.owner == repo and g.device in names for card in g.cards}
        with self._one_at_a_time:
            self._wanted.update(dict.fromkeys(cards, host.uptime() + _WANTED_SECONDS))
            borrowers = [claim for claim in read_book(host.claims_file).holding if overlap(claim.cards, cards)]
        if any(claim.wish.preemptible and not claim.ending for claim in borrowers):
            self._call()
        return not any(claim.wish.preemptible for claim in borrowers)

    def renamed(self, repo: str, container: str) -> None:
        if read_book(self._host.claims_file).find(repo, container):
            self._plead(Rename(container, self._claim_for(repo, container).container))

    def _claim_for(self, repo: str, container: str) -> Claim:
        job = self._engines.stored(repo, _checked(container))
        wish = own_wish(job.cdi_names)
        if wish is None or not job.started_at:
            raise GpugateError(f"repo {repo} has no such container that asks for a card of the pool.")
        return Claim(
            repo,
            job.id,
            job.name,
            wish.own_name,
            asked_at=self._host.now(),
            queues=wish.queues,
            last_start=job.started_at,
        )

    def _plead(self, plea: Plea) -> tuple[Decision, Errand | None]:
        ticket = _Ticket(plea)
        self._tickets.append(ticket)
        try:
            while ticket.decision is None:
                self._turn(ticket)
        finally:
            self._tickets.remove(ticket)
            self._bell.ring()
        return ticket.decision, ticket.errand

    # A turn

    def _turn(self, ticket: _Ticket | None = None) -> None:
        # It saves a member's start one look at the host.
        is_sampled = ticket is not None and isinstance(ticket.plea, Claim) and self._has_unsampled_card()
        if is_sampled:
            self._gauges.take_sample()
        if self._locked_turn(ticket, trusts_sample=is_sampled):
            self._gauges.take_sample()
            self._locked_turn(ticket, trusts_sample=True)

    def _has_unsampled_card(self) -> bool:
        book = read_book(self._host.claims_file)
        has_room = self._pool is None or sum(len(claim.devices) for claim in book.holding) < len(self._pool.devices)
        return has_room and not book.waiting and not self._gauges.read(Pool(), ()).is_fresh

    def _locked_turn(self, ticket: _Ticket | None, trusts_sample: bool) -> bool:
        """Return whether the turn has to be taken again, on a fresher sample."""
        host = self._host
        with self._one_at_a_time:
            if ticket and ticket.decision:
                return False
            # Taking the lock would make a folder that is being restored.
            if not host.ledger.path.exists():
                raise GpugateError(
                    f"{host.ledger.path} is missing, so the pool gives out no card. Restore it, or run site.yml."
                )
            with host.lock():
                self._due, self._is_called = 0.0, False
                tickets = [each for each in list(self._tickets) if each.decision is None]
                decision, errands = self._decide([each.plea for each in tickets], trusts_sample)
            for each in tickets:
                if not (decision.wants_sample and isinstance(each.plea, Claim)):
                    each.errand = errands.pop(each.plea.id, None) if isinstance(each.plea, Claim) else None
                    each.decision = decision
            for errand in errands.values():
                self._spawn(partial(self._run, errand))
            return decision.wants_sample and not (ticket and ticket.decision)

    def _decide(self, pleas: Sequence[Plea], trusts_sample: bool) -> tuple[Decision, dict[str, Errand]]:
        host = self._host
        recorded, clock, marks = read_book(host.claims_file), host.stamp(), self._marks()
        # In this order, or a job that ends meanwhile would lose its claim and still keep its fence open.
        reports, sights = list(self._reports.values()), self._engines.sights(recorded.claims)
        # As the fences will see it, once the duty that keeps the grants has caught up with the hardware.
        look = settled(host.look())
        if look.damage:
            raise look.damage
        book = by_the_clock(replace(recorded, claims=by_best_names(recorded.claims, look.live.card_map)), clock)
        if self._pool is None:
            # Nobody has watched the cards while the warden was down.
            book = replace(book, claims=tuple(replace(claim, idle_since=None) for claim in book.claims))
        look = _with_claims(look, book)
        readings = self._gauges.read(look.access.pool, book.holding)
        usable = self._gauges.with_misfits(readings, look.access.pool, look.live.catalog.devices)
        is_fresh = usable.is_fresh and not self._gauges.shows_ended_job({each.id for each in look.observed.holders})
        checked, silent = self._checks.answers(book)
        facts = Facts(
            access=look.access,
            readings=replace(usable, is_fresh=is_fresh or trusts_sample),
            sights=sights,
            busy=self._busy - {report.id for report in reports},
            reports=reports,
            checked=checked,
            silent=silent,
            members=self._engines.members(book.waiting),
            wanted=self._wanted_names(book, look, pleas),
            account=host.account,
        )
        decision = decide(book, facts, pleas)
        look, changes = _with_claims(look, decision.book), Changes(check_mode=False)
        try:
            enforce(host, look, changes, partial(self._write, recorded, decision.book, look.ledger.pool, reports))
        finally:
            # A time limit holds on a full disk too.
            self._stopper.begin(self._stops(recorded, decision.book, look), changes)
            self._warnings = changes.warnings
        errands = self._errands(decision.book, look)
        self._busy.update(errands)
        self._checks.ask(decision.book, decision.to_check)
        self._pool = look.access.pool
        self._signs = marks, readings, facts.members, self._watched(decision.book, facts.sights)
        self._due = 0.0 if decision.wants_sample else self._next_due(decision.book, look)
        return decision, errands

    def _wanted_names(self, book: Book, look: Look, pleas: Sequence[Plea]) -> set[str]:
        """A restart policy asks nobody, so a card counts as wanted for as long as its owner has a job to restart."""
        lent, now = look.access.pool.lent, self._host.uptime()
        if not (lent and any(isinstance(each, Claim) and each.wish.preemptible for each in (*book.claims, *pleas))):
            return set()
        owners = {str(grant.owner) for grant in look.ledger.grants if grant.device in lent and grant.lend_idle}
        services = {(repo, name) for repo in owners for name in self._engines.services(repo)}
        cards = {
            card for grant in look.ledger.grants if (grant.owner, grant.device) in services for card in grant.cards
        }
        cards.update(card for card, until in self._wanted.items() if now < until)
        borrowed = {card for claim in book.holding for card in claim.cards}
        unsure = {name for name in lent if now < self._wary_until and not overlap(lent[name], borrowed)}
        return unsure | {name for name in lent if overlap(lent[name], cards)}

    def _write(self, recorded: Book, book: Book, terms: Terms, reports: Sequence[Report]) -> None:
        clock = self._host.stamp()
        is_old = recorded.clock is None or abs(clock.uptime - recorded.clock.uptime) >= _STAMP_SECONDS
        if book != recorded or (is_old and any(deadline(claim, terms) for claim in book.holding)):
            write_book(self._host.claims_file, replace(book, clock=clock))
        for report in reports:
            self._busy.discard(report.id)
            del self._reports[report.id]

    def _stops(self, recorded: Book, book: Book, look: Look) -> list[Stop]:
        """One that is between two runs cannot start again, since its name is withdrawn. Its end is logged once."""
        holders, known = {each.id: each for each in look.observed.holders}, {c.id for c in recorded.holding if c.ending}
        return [
            Stop(
                holders.get(c.id) or Holder(c.repo, c.container, c.id, (c.name,), c.cards),
                c.ending,
                look.ledger.grace_seconds,
            )
            for c in book.holding
            if c.ending and (c.id in holders or c.id not in known)
        ]

    def _errands(self, book: Book, look: Look) -> dict[str, Errand]:
        errands, specs = {}, look.live.catalog.devices
        for claim in book.claims:
            if claim.state not in (STARTING, ENDED) or claim.id in self._busy or claim.rests(look.now):
                continue
            why = obstacle(claim, book, look.access) if claim.holds else None
            # A restart policy keeps its cards while they are out of service, as at a boot with a late driver.
            if not (why and claim.resumes and claim.id in look.access.claimed and not claim.ending):
                names = [name for name, cards in look.access.pool.offered.items() if overlap(cards, claim.cards)]
                cap_uuid = book.traits.get(names[0], Traits()).cap_uuid if names and claim.wish.part_mib else None
                errands[claim.id] = Errand(claim, [specs[name] for name in names if name in specs], why, cap_uuid)
        return errands

    def _run(self, errand: Errand) -> Report:
        # A claim whose errand never reported would keep its cards for good.
        report = Report(errand.claim.id, Result.UNANSWERED, "the warden failed. See its journal")
        try:
            report = errand.run(self._engines)
        finally:
            self._reports[errand.claim.id] = report
            self._call()
        if report.error:
            log.warning("Cannot %s %s: %s.", "start" if errand.claim.holds else "remove", errand.claim, report.error)
        return report

    def _call(self) -> None:
        self._is_called = True
        self._bell.ring()

    def _add_to_audit_log(self, book: Book) -> None:
        host = self._host
        self._log_at = (self._log_at or host.uptime() + _LOG_SECONDS) if book.unlogged else None
        if self._log_at and host.uptime() >= self._log_at:
            with host.lock():
                book = read_book(host.claims_file)
                host.ledger.add(book.unlogged)
                write_book(host.claims_file, replace(book, unlogged=()))
            self._log_at = None

    # Telling whether a turn is needed, from what is cheap to read

    def _glance(self, book: Book) -> object:
        readings = self._gauges.read(self._pool or Pool(), book.holding)
        if book.clock and self._host.stamp().step_since(book.clock):
            return None
        return (
            self._marks(),
            readings,
            self._engines.members(book.waiting),
            self._watched(book, self._engines.sights(book.claims)),
        )

    def _marks(self) -> object:
        ledger = self._host.ledger
        return ledger.read(), fingerprint(
            [ledger.path.with_name(each.name) for each in (paths.HEALTH, paths.DRIVER_UPGRADE)]
        )

    def _watched(self, book: Book, sights: Mapping[str, Sight]) -> object:
        watched = {claim.id for claim in book.claims} - self._busy
        return watched, {key: sight for key, sight in sights.items() if key in watched}

    def _next_due(self, book: Book, look: Look) -> float:
        moments: list[datetime | None] = [claim.retry_at for claim in book.claims]
        moments += [
            when(claim, look.ledger.pool) for claim in book.holding for when in (deadline, idle_deadline, over_deadline)
        ]
        is_blocked = book.claims and (
            book.unusable or look.access.pool.lent or any(claim.ending for claim in book.holding)
        )
        pauses = [(moment - look.now).total_seconds() for moment in moments if moment and moment > look.now]
        pause = min([_BLOCKED_SECONDS if is_blocked else _LOOK_SECONDS, *pauses])
        return min(self._host.uptime() + pause, self._checks.next_due(book))


def _checked(container: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", str(container)):
        raise GpugateError("there is no such container.")
    return container


def _with_claims(look: Look, book: Book) -> Look:
    return replace(look, observed=replace(look.observed, claims=book.holding))
