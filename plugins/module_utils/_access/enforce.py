"""Carrying out what `access` decides, for a run, the warden and the pool alike.

Each repo has two locks on the host. Its daemon resolves only the names that the repo may start on, which holds restart
policies too. Its fence is open to those, and to what its running jobs have: it closes behind a job, never under it.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from .._base import paths
from .._base.changes import Changes
from .._base.duty import Again, Spawn, fingerprint, in_a_thread
from .._base.errors import GpugateError
from .._cards.catalog import Catalog
from .._cards.live import evidence
from .._system.engine.specs import OwnSpecs
from .grants import next_turning_point, pass_cards, settle
from .holders import Holder, Standing
from .host import CLOSED, Fences, Host, Look, open_numbers
from .pool.claims import STARTING
from .stops import Stop

log = logging.getLogger(__name__)

_GLANCE_SECONDS, _LOOK_SECONDS = 1.0, 60.0


def enforce(host: Host, look: Look, changes: Changes, record: Callable[[], object] = lambda: None) -> Look:
    """Close everywhere, `record`, and then open, so that a card is never open to two. The caller holds the lock."""
    specs = _specs(host, look)
    look = _close(host, look, specs, changes)
    record()
    look = _set_fences(host, look, {repo: _fence_of(repo, look) for repo in look.fences}, changes)
    for repo, own in specs.items():
        _set_names(repo, own, look, changes, may_open=True)
    return look


def close(host: Host, look: Look, changes: Changes) -> None:
    """Do the first half of `enforce`, which harms no job."""
    _close(host, look, _specs(host, look), changes)


def settled(look: Look) -> Look:
    """Return the look with the grants in the states that the clock, the hardware and the empty cards give them."""
    card_map, now = look.live.card_map, look.now
    look = replace(look, ledger=replace(look.ledger, grants=settle(look.ledger.grants, card_map, now)))
    while (grants := pass_cards(look.ledger.grants, look.access.strays, card_map, now)) != look.ledger.grants:
        look = replace(look, ledger=replace(look.ledger, grants=grants))
    return look


def follow(host: Host, look: Look, changes: Changes) -> Look:
    """Enforce a settled look, and record it. The caller holds the lock."""
    # The kernel first: a loan ends on a full disk too.
    after = enforce(host, look, changes)
    if after.fences != look.fences and any(grant.on_its_way for grant in look.ledger.grants):
        host.record(after.ledger)
        # With a fresh look, since a job can start on a card until its fence has closed.
        after = enforce(host, settled(host.look()), changes)
    if not after.damage:
        host.record(after.ledger)
    return after


def reconcile(host: Host, changes: Changes, then: Callable[[Look], object] = lambda _look: None) -> Look:
    """Bring the host up to date with no new request. `then` runs under the lock, even where a step has failed."""
    folder = host.ledger.path.parent
    if not folder.exists():
        # Taking the lock would make the folder, and `cp -a` would then put the copy that is being restored inside it.
        enforce(host, host.look(), changes)
        raise GpugateError(f"{folder} is missing, so no container starts on a GPU. Restore it, or run site.yml.")
    with host.lock():
        host.remember_engine()
        look = settled(host.look())
        try:
            look = follow(host, look, changes)
        finally:
            then(look)
    if look.damage:
        raise look.damage
    return look


def revocations(look: Look) -> list[Stop]:
    """Return the stops that the ledger calls for."""
    revoked = look.access.holders(Standing.REVOKED) if look.ledger.on_revoke == "stop" else []
    return [Stop(holder, look.access.stays[holder].reason, look.ledger.grace_seconds) for holder in revoked]


def put_on_record(host: Host, stops: Sequence[Stop], warn: Callable[[str], object] = log.error) -> list[Stop]:
    """The caller holds the lock. Return the stops, each with what remains of an earlier one."""
    noted = host.note_stops(stops)
    for stop in noted:
        log.info("Stopping %s: %s.", stop.holder, stop.reason)
    try:
        host.log_stops()
    except GpugateError as error:
        warn(f"The warden will add the stops to the audit log once it can. {error}")
    return noted


class Stopper:
    """Stops each container in a thread of its own, so that no job's grace period delays anything else."""

    def __init__(self, host: Host, spawn: Spawn) -> None:
        self._host, self._spawn = host, spawn
        self._under_way: set[tuple[str, int]] = set()

    def begin(self, stops: Sequence[Stop], changes: Changes) -> None:
        """The caller holds the lock."""
        new = [stop for stop in stops if (stop.holder.id, stop.holder.start) not in self._under_way]
        for stop in put_on_record(self._host, new, changes.warnings.append):
            self._under_way.add((stop.holder.id, stop.holder.start))
            self._spawn(partial(self._stop, stop))

    def _stop(self, stop: Stop) -> None:
        try:
            self._host.stop([stop])
        finally:
            self._under_way.discard((stop.holder.id, stop.holder.start))


class AccessKeeper:
    """The duty that keeps the locks true to the ledger, the clock, the hardware and the jobs, with no Ansible run."""

    def __init__(self, host: Host, spawn: Spawn = in_a_thread) -> None:
        self._host, self._stopper = host, Stopper(host, spawn)
        self._look: Look | None = None
        self._signs: object = None
        self._due = 0.0
        self._warnings: list[str] = []

    def take_turn(self, changes: Changes) -> Again:
        host, look = self._host, self._look
        signs = self._glance(look)
        if look is None or signs != self._signs or host.uptime() >= self._due or self._is_outdated(look):
            self._look = None
            look = reconcile(host, changes, lambda seen: self._stopper.begin(revocations(seen), changes))
            lingering = (f"A card was revoked or lent, but {each} is still on it." for each in _revoked(look))
            # No file tells of the end of a start that is under way, nor of a lock that can be set again.
            is_unsettled = changes.warnings or any(not holders for _grant, holders in look.access.waits())
            self._warnings = [*changes.warnings, *look.access.problems(), *lingering]
            self._look, self._signs = look, signs
            self._due = host.uptime() + (_GLANCE_SECONDS if is_unsettled else _LOOK_SECONDS)
        changes.warnings = list(self._warnings)
        folders = (paths.CDI_DIR, Path("/dev"), Path("/dev/dri"))
        return Again(max(0.0, min(_GLANCE_SECONDS, self._seconds_left(look))), folders, self._files())

    def _files(self) -> list[Path]:
        return [
            self._host.ledger.path.with_name(each.name) for each in (paths.LEDGER, paths.HEALTH, paths.DRIVER_UPGRADE)
        ]

    def _glance(self, look: Look | None) -> object:
        """All that is cheap to read, and that a turn depends on."""
        ledger = None
        with contextlib.suppress(GpugateError):
            ledger = self._host.ledger.read()
        return ledger, fingerprint([*self._files()[1:], *evidence(look.live.catalog if look else Catalog({}, ()))])

    def _is_outdated(self, look: Look) -> bool:
        has_left = not all(self._host.container(holder).is_running() for holder in _lingering(look))
        return has_left or self._seconds_left(look) <= 0

    def _seconds_left(self, look: Look) -> float:
        turning_point = next_turning_point(look.ledger.grants, look.now)
        return (turning_point - self._host.now()).total_seconds() if turning_point else _LOOK_SECONDS


def _revoked(look: Look) -> list[Holder]:
    return look.access.holders(Standing.REVOKED)


def _lingering(look: Look) -> Iterator[Holder]:
    """Yield the jobs behind which a fence is yet to close, or a card to pass."""
    for holder, stay in look.access.stays.items():
        if stay.lost or holder.numbers - _granted_numbers(holder.repo, look):
            yield holder


def _specs(host: Host, look: Look) -> dict[str, OwnSpecs]:
    return {repo: own for repo in look.fences if (own := host.specs(repo))}


def _close(host: Host, look: Look, specs: Mapping[str, OwnSpecs], changes: Changes) -> Look:
    for repo, own in specs.items():
        _set_names(repo, own, look, changes, may_open=False)
    wanted = {repo: _fence_of(repo, look) for repo in look.fences}
    # A fence with no rules is not enforced, so all that it is to open is open already.
    narrowed = {repo: wanted[repo] & _rules(open_numbers(rules)) for repo, rules in look.fences.items() if rules}
    return _set_fences(host, look, {**wanted, **narrowed}, changes)


def _set_fences(host: Host, look: Look, wanted: Fences, changes: Changes) -> Look:
    for repo in (repo for repo in wanted if wanted[repo] != look.fences[repo]):
        host.set_fence(repo, wanted[repo])
        changes.actions.append(f"set the fence of {repo}")
    return look if wanted == look.fences else replace(look, fences=wanted)


def _granted_numbers(repo: str, look: Look) -> set[str]:
    return {number for name in look.access.opens.get(repo, ()) for number in look.live.numbers_of(name)}


def _fence_of(repo: str, look: Look) -> frozenset[str]:
    stays, rules = look.access.stays, look.fences[repo]
    in_use = {n for each in stays if each.repo == repo and not stays[each].is_trespassing for n in each.numbers}
    starting = [claim for claim in look.observed.claims if claim.repo == repo and claim.state == STARTING]
    names = [name for claim in starting for name in claim.devices] if look.has_book else look.access.pool.offered
    under_way = {number for name in names for number in look.live.numbers_of(name)} & open_numbers(rules)
    return _rules(_granted_numbers(repo, look) | under_way | (in_use & open_numbers(rules) if rules else in_use))


def _rules(numbers: set[str]) -> frozenset[str]:
    return CLOSED | {f"{number} rwm" for number in numbers}


def _set_names(repo: str, specs: OwnSpecs, look: Look, changes: Changes, may_open: bool) -> None:
    """One repo's trouble with this holds up no other. Its fence still stands."""
    with changes.warning_of(f"A restart policy in repo {repo} may act on out-of-date grants."):
        closed, wanted = specs.closed(), set(look.live.catalog.devices) - look.access.resolves(repo)
        if closed != (wanted := wanted if may_open else wanted | closed):
            specs.close(wanted)
        # Only the answer to a start that may be under way can end it.
        claims = [*look.observed.claims, *look.access.unrecorded]
        kept = [c for c in claims if c.state == STARTING or (c.id in look.access.claimed and not c.ending)]
        for token in specs.published() - {claim.wish.token for claim in kept} if look.has_book else ():
            specs.withdraw(token)
