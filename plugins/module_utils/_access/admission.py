"""Which names a repo may use at this moment, and why not the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from .._base.cdi_names import kind_of, why_not_on_platform, wish_of
from .._base.errors import GpugateError
from .._base.times import format_time
from .._cards.catalog import overlap
from .grants import ARRIVING, BOOKED, LENT, POOL, RETURNING, Grant, admitting, describe_loan, trouble
from .ledger import Store, read_store
from .outages import Outage, outage_of, read_outages
from .pool.terms import Pool, Terms, require_terms, terms_path


@dataclass(frozen=True)
class Admission:
    repo: str
    granted: frozenset[str] = frozenset()
    withheld: Mapping[str, str] = field(default_factory=dict)
    platform: str = "native"
    store_error: str = ""
    # What to tell whoever creates a container on one of the granted names.
    notices: Mapping[str, str] = field(default_factory=dict)
    pool: Pool = field(default_factory=Pool)
    pool_error: str = ""

    def refusal(self, name: str) -> str | None:
        if name in self.granted:
            return None
        if name in self.withheld:
            return self.withheld[name]
        if (wish := wish_of(name)) and not wish.token:
            never = self.store_error or self.pool_error or self.pool.never_meets(self.repo, wish)
            return f"{name} is refused: {never}" if never else None
        cure = (
            self.store_error
            or why_not_on_platform(name, self.platform)
            or self._pool_advice(kind_of(name))
            or f"Its grants are: {', '.join(sorted(self.granted)) or 'none'}. "
            "Ask the operator to add this name to the repo's grants in gpugate_repos."
        )
        return f"repo {self.repo} has no grant for {name}. {cure}"

    def _pool_advice(self, kind: str) -> str | None:
        grants = f" Its grants are: {', '.join(sorted(self.granted))}." if self.granted else ""
        return f"For a free card of the pool, ask for {kind}=any.{grants}" if self.pool.most(self.repo, kind) else None


def admission_of(store: Store, repo: str, now: datetime, outages: Sequence[Outage] = ()) -> Admission:
    grants = [grant for grant in store.grants if grant.repo == repo]
    admitted = admitting(grants, now)
    out = {g.device: outage.describe(g.device) for g in admitted if (outage := outage_of(outages, g.device, g.cards))}
    granted = frozenset(grant.device for grant in admitted).difference(out)
    return Admission(
        repo=repo,
        granted=granted,
        withheld={g.device: out.get(g.device) or _why_withheld(g, now) for g in grants if g.device not in granted},
        platform=store.platform,
        notices={g.device: notice for g in grants if g.device in granted and (notice := _notice(g, store, now))},
    )


def read_admission(grants_path: Path, repo: str, now: datetime) -> Admission:
    try:
        store = read_store(grants_path)
    except GpugateError as error:
        return Admission(repo, store_error=str(error))
    admission = admission_of(store, repo, now, read_outages(grants_path.parent))
    try:
        has_pool = any(grant.repo == POOL for grant in store.grants)
        terms = require_terms(terms_path(grants_path)) if has_pool else Terms()
    except GpugateError as error:
        return replace(admission, pool_error=str(error))
    return replace(admission, pool=Pool.of(terms, store.grants, now))


def _notice(grant: Grant, store: Store, now: datetime) -> str | None:
    fate = "is stopped" if store.on_revoke == "stop" else "is fenced off the card"
    if grant.lent_by:
        return f"{describe_loan(grant)}. When the loan ends, a container that still runs on it {fate}."
    booked = [g for g in store.grants if g.state_at(now) == BOOKED and overlap(g.cards, grant.cards)]
    loan = min(booked, key=lambda loan: loan.start or now, default=None)
    return f"{describe_loan(loan)}. When the loan starts, a container that still runs on it {fate}." if loan else None


def _why_withheld(grant: Grant, now: datetime) -> str:
    if grant.state_at(now) == LENT:
        return grant.reason
    if grant.state_at(now) in (BOOKED, RETURNING):
        return f"{describe_loan(replace(grant, state=BOOKED))}, and that loan has not started."
    if grant.state_at(now) == ARRIVING:
        return f"{describe_loan(grant)}, and other jobs are still leaving the card. Try again in a moment."
    ended = f"ended at {format_time(grant.until or now)}. Ask the operator for a later `until`."
    return f"the grant of {grant.device} to repo {grant.repo} {trouble(grant, now) or ended}"
