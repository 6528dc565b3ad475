"""Changing a host's grants: the store, the fences and the containers, under one lock."""

from __future__ import annotations

import contextlib
import os
import pwd
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .._common import paths
from .._common.errors import GpugateError
from .._common.times import utc_now
from .._declaration.requests import Request
from .._grants.grant import ACTIVE, MISSING, SUSPENDED, Grant
from .._grants.holders import Holder, in_the_way, revoked_holders
from .._grants.ledger import Ledger
from .._grants.planning import Plan, explain_undefined, plan_grants, undefined_names
from .._grants.states import settle
from .._grants.store import Store
from .containers import find_holders, stop_holders
from .fence import align_fences
from .live_devices import LiveDevices, read_live_devices


@dataclass
class Outcome:
    before: Store
    after: Store
    fenced: list[str] = field(default_factory=list)
    stopped: list[Holder] = field(default_factory=list)
    holders: list[Holder] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Set where something changed, and yet the task must fail.
    failure: str | None = None

    def to_result(self) -> dict[str, Any]:
        return {
            "changed": bool(self.before != self.after or self.fenced or self.stopped),
            "grants": [grant.to_record() for grant in self.after.grants],
            "holders": [holder.to_record() for holder in self.holders],
            "stopped": [holder.to_record() for holder in self.stopped],
            "diff": {"before": _as_text(self.before), "after": _as_text(self.after)},
        }


def _as_text(store: Store) -> str:
    lines = [f"on_revoke: {store.on_revoke}, after {store.grace_seconds} s"]
    lines += [f"{g.repo}: {g.describe()} on {', '.join(sorted(g.cards)) or 'no card'}" for g in store.grants]
    return "".join(f"{line}\n" for line in lines)


def change_grants(request: Request, check_mode: bool) -> Outcome:
    ledger = Ledger(paths.GRANTS)
    with contextlib.nullcontext() if check_mode else ledger.lock():
        live, before = read_live_devices(), ledger.read()
        after = replace(
            before,
            on_revoke=request.on_revoke or before.on_revoke,
            grace_seconds=before.grace_seconds if request.grace_seconds is None else request.grace_seconds,
            platform=live.platform,
        )
        outcome = Outcome(before, after)
        plan = _plan(request, live, outcome, check_mode)
        outcome.after = replace(after, grants=plan.grants)
        _refuse_if_held(plan, live, outcome.after)
        if check_mode:
            outcome.fenced = align_fences(plan.grants, live, check_mode)
        else:
            _carry_out(plan, live, ledger, outcome)
        revoked = revoked_holders(find_holders(live), outcome.after.grants, utc_now())
    # Nobody waits for these cards, so the grace period need not hold the lock.
    if not outcome.failure:
        _deal_with_revoked(revoked, outcome, check_mode)
    outcome.warnings += _unusable(outcome.after.grants, check_mode)
    return outcome


def _unusable(grants: Sequence[Grant], check_mode: bool) -> Iterator[str]:
    for grant in grants:
        if grant.state in (SUSPENDED, MISSING):
            yield f"The grant of {grant.device} to repo {grant.repo} is {grant.state}: {grant.reason}"
    # In check mode, site.yml has not set up the repos that it would.
    for repo in () if check_mode else sorted({grant.repo for grant in grants}):
        if not paths.repo_config_dir(repo).exists():
            yield f"Repo {repo} has grants, but is not set up on this host. Check its name, or run site.yml."


def _plan(request: Request, live: LiveDevices, outcome: Outcome, check_mode: bool) -> Plan:
    recorded, now = outcome.before.grants, utc_now()
    wanted = request.wanted(recorded)
    undefined = undefined_names(recorded, wanted, live.card_map, now)
    if undefined and not (check_mode and request.specs_pending):
        reasons = [explain_undefined(g, live.card_map, live.catalog.problems, live.platform) for g in undefined]
        raise GpugateError(" ".join([*reasons, "Nothing was recorded."]))
    plan = plan_grants(recorded, [g for g in wanted if g not in undefined], live.card_map, now, request.accept_moved)
    if undefined:
        names = ", ".join(sorted({grant.device for grant in undefined}))
        outcome.warnings.append(f"Not checked, because only a real run writes the CDI specs: {names}.")
    return replace(plan, grants=(*plan.grants, *undefined))


def _refuse_if_held(plan: Plan, live: LiveDevices, after: Store) -> None:
    """Refuse before anything is touched, unless stopping revoked containers will clear the way."""
    if not plan.new_reservations:
        return
    holders = find_holders(live)
    doomed = revoked_holders(holders, plan.grants, utc_now()) if after.on_revoke == "stop" else []
    if blocking := in_the_way([holder for holder in holders if holder not in doomed], plan.new_reservations):
        cure = "Stop it first" + ("" if after.on_revoke == "stop" else ", or set gpugate_on_revoke: stop")
        raise GpugateError(f"{_describe(blocking)} {cure}. Nothing was recorded.")


def _carry_out(plan: Plan, live: LiveDevices, ledger: Ledger, outcome: Outcome) -> None:
    try:
        if plan.new_reservations:
            _clear_the_way(plan, live, outcome)
        ledger.commit(outcome.before, outcome.after, _account(), utc_now())
    finally:
        # Whatever happened, the kernel follows what is on disk.
        outcome.fenced = align_fences(settle(ledger.read().grants, live.card_map, utc_now()), live)


def _clear_the_way(plan: Plan, live: LiveDevices, outcome: Outcome) -> None:
    # With the old fences closed first, no container can take the card between this look and the handover.
    # A card that its repo keeps under a new name stays open.
    own = {(grant.repo, card) for grant in outcome.before.grants if grant.state == ACTIVE for card in grant.cards}
    align_fences([grant for grant in plan.grants if all((grant.repo, card) in own for card in grant.cards)], live)
    holders = find_holders(live)
    if outcome.after.on_revoke == "stop":
        doomed = revoked_holders(holders, plan.grants, utc_now())
        _stop([holder for holder in doomed if in_the_way([holder], plan.new_reservations)], outcome)
    if blocking := in_the_way([h for h in holders if h not in outcome.stopped], plan.new_reservations):
        outcome.after = replace(outcome.after, grants=plan.withdrawn)
        outcome.holders = list(dict.fromkeys(holder for holder, _grant in blocking))
        outcome.failure = (
            f"The revocation is incomplete. {_describe(blocking)} Revocations are recorded, but nothing was handed "
            "over. Run again once it has ended; a container on a lost card may need a reboot."
        )


def _deal_with_revoked(revoked: list[Holder], outcome: Outcome, check_mode: bool) -> None:
    if outcome.after.on_revoke == "report":
        outcome.holders = revoked
        outcome.warnings += [f"The grant has ended, but {holder} still holds the device." for holder in revoked]
    elif check_mode:
        outcome.stopped = revoked
    elif remaining := _stop(revoked, outcome):
        outcome.holders = remaining
        outcome.failure = (
            f"The revocation is incomplete: {'; '.join(map(str, remaining))} did not stop in time. "
            "The grants are recorded. Run again; a container on a lost card may need a reboot."
        )


def _stop(holders: Sequence[Holder], outcome: Outcome) -> list[Holder]:
    remaining = stop_holders(holders, outcome.after.grace_seconds)
    outcome.stopped += [holder for holder in holders if holder not in remaining]
    return remaining


def _describe(blocking: Sequence[tuple[Holder, Grant]]) -> str:
    return " ".join(
        f"Repo {grant.repo} cannot have {grant.device} exclusively while {holder} still holds that card."
        for holder, grant in blocking
    )


def _account() -> str:
    """Name the account that logged in, not the root that it became."""
    with contextlib.suppress(OSError, KeyError, ValueError, OverflowError):
        return os.environ.get("SUDO_USER") or pwd.getpwuid(int(Path("/proc/self/loginuid").read_text())).pw_name
    return pwd.getpwuid(os.getuid()).pw_name
