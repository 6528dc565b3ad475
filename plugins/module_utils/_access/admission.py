"""One repo's part of `access`, in the words that its gate and its members need."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from .._base.cdi_names import kind_of, why_not_on_platform
from .._base.errors import GpugateError
from .._base.wishes import wish_of
from .._cards.catalog import overlap
from .access import Access, read_access
from .grants import BOOKED, Grant, admitting, describe_loan
from .pool.offer import Pool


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
    # The granted names whose cards a borrower may be on.
    lends: frozenset[str] = frozenset()

    def refusal(self, name: str) -> str | None:
        if name in self.granted:
            return None
        if name in self.withheld:
            return self.withheld[name]
        if (wish := wish_of(name)) and not wish.token:
            # Its labels are judged apart. One of them may make it a borrower, who needs less.
            may_borrow = not self.pool.never_meets(self.repo, replace(wish, preemptible=True))
            never = self.store_error or (None if may_borrow else self.pool.never_meets(self.repo, wish))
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


def admission_of(decided: Access, repo: str) -> Admission:
    granted = decided.may_start(repo)
    grants = [g for g in admitting(decided.ledger.grants, decided.now) if g.owner == repo and g.device in granted]
    return Admission(
        repo=repo,
        granted=granted,
        withheld={name: why_not for name, why_not in decided.starts.get(repo, {}).items() if why_not},
        platform=decided.ledger.platform,
        notices={grant.device: notice for grant in grants if (notice := _notice(grant, decided))},
        pool=decided.pool,
        lends=frozenset(g.device for g in grants if any(overlap(g.cards, each) for each in decided.pool.lent.values())),
    )


def read_admission(ledger_path: Path, repo: str, now: datetime) -> Admission:
    try:
        return admission_of(read_access(ledger_path, now), repo)
    except GpugateError as error:
        return Admission(repo, store_error=str(error))


def _notice(grant: Grant, decided: Access) -> str | None:
    ledger, now = decided.ledger, decided.now
    fate = "is stopped" if ledger.on_revoke == "stop" else "keeps the card from the other repo until it has ended"
    if grant.lent_by:
        return f"{describe_loan(grant)}. When the loan ends, a container that still runs on it {fate}."
    booked = [g for g in ledger.grants if g.state_at(now) == BOOKED and overlap(g.cards, grant.cards)]
    loan = min(booked, key=lambda loan: loan.start or now, default=None)
    return f"{describe_loan(loan)}. When the loan starts, a container that still runs on it {fate}." if loan else None
