"""Keeping the grants, the fences and the containers true to the clock and the hardware, with no Ansible run."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

from .._base.codec import DamagedError
from .._base.errors import GpugateError
from .fence import CLOSED, fence_steps
from .grants import settle
from .holders import Holder, revoked_holders
from .host import Host, Situation
from .planning import on_their_way, without_control_nodes
from .stops import Stop

log = logging.getLogger(__name__)


def reconcile(host: Host) -> Situation:
    """Settle the grants and set the fences. A look that fails changes nothing, unless the store itself is damaged."""
    if not host.ledger.path.parent.exists():
        # Taking the lock would make the folder, and `cp -a` would then put the copy that is being restored inside it.
        _close_every_fence(host)
        raise GpugateError(f"{host.ledger.path.parent} is missing, so no repo has a GPU. Restore it, or run site.yml.")
    with host.lock():
        host.remember_engine()
        try:
            found = host.look()
        except DamagedError as error:
            if error.path == host.ledger.path:
                _close_every_fence(host)
            raise
        settled = up_to_date(found)
        # The kernel first: a loan ends on a full disk too.
        for step in found.fence_steps(settled.store.grants):
            host.set_fence(step)
        host.record(found.store, settled.store)
        host.log_stops()
        return _pass_on_lent_cards(host) if on_their_way(settled.store.grants) else settled


def enforce_revocations(host: Host) -> list[Holder]:
    """Stop the containers that have lost their cards, if the store says so. Return those that still run."""
    # A store that has gone is an accident, and no reason to stop anyone's job. In its place, `on_revoke` is `report`.
    if not host.ledger.path.exists():
        return []
    # Without the lock, a container that starts on a brand-new grant could be judged by the old store.
    with host.lock():
        situation = up_to_date(host.look())
        stops = put_on_record(host, situation.stops(situation.store))
    ended = host.stop(stops)
    revoked = revoked_holders(situation.holders_under(situation.store.grants), situation.store.grants, situation.now)
    return [holder for holder in revoked if holder not in ended]


def put_on_record(host: Host, stops: Sequence[Stop]) -> list[Stop]:
    """The caller holds the lock. An audit log that cannot be written now gets the entries later."""
    noted = host.note_stops(stops)
    for stop in noted:
        log.info("Stopping %s: %s.", stop.holder, stop.reason)
    try:
        host.log_stops()
    except GpugateError as error:
        log.error("%s", error)
    return noted


def _pass_on_lent_cards(host: Host) -> Situation:
    """With a fresh look, since a job can start on a card until its fence has closed."""
    found = host.look()
    moved = replace(found, store=found.with_loans_moved(up_to_date(found).store))
    host.record(found.store, moved.store)
    for step in found.fence_steps(moved.store.grants):
        host.set_fence(step)
    return moved


def _close_every_fence(host: Host) -> None:
    fences = host.fences()
    for step in fence_steps(fences, dict.fromkeys(fences, CLOSED)):
        host.set_fence(step)


def up_to_date(found: Situation) -> Situation:
    """Return the situation with the grants in the states that the clock and the hardware give them."""
    # Not in a run of grants.yml, after which an older warden would take the shorter record for a moved card.
    recorded = [without_control_nodes(grant, found.live.card_map) for grant in found.store.grants]
    grants = settle(recorded, found.live.card_map, found.now)
    return replace(found, store=replace(found.store, grants=grants))
