"""What the inventory says about the pool.

Its cards are on record as reservations of a repo that cannot exist. So they change hands, follow the hardware and keep
other grants off as any reservation does, under a warden of any release. The rest is in a file of its own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path

from ..._base.cdi_names import TIME_LABEL, Wish, kind_of
from ..._base.codec import DamagedError, read_document
from ..._base.files import to_json, write_atomically
from ..._base.text import counted
from ..._base.times import duration_text
from ..._declare.grants import Terms as Terms
from ..grants import POOL, Grant, in_force

_FORMAT = 1
_CURE = "Until it is mended the pool gives out no card. Run playbooks/grants.yml, which writes it anew."


@dataclass(frozen=True)
class Pool:
    terms: Terms = field(default_factory=Terms)
    # The card behind each of its names.
    devices: Mapping[str, frozenset[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, terms: Terms | None, grants: Sequence[Grant], now: datetime) -> Pool:
        own = (grant for grant in in_force(grants, now) if grant.repo == POOL and grant.exclusive)
        return cls(terms or Terms(), {grant.device: grant.cards for grant in own})

    def of_kind(self, kind: str) -> list[str]:
        return [device for device in self.devices if kind_of(device) == kind]

    def most(self, repo: str, kind: str) -> int:
        return min(self.terms.shares.get(repo, 0), len(self.of_kind(kind)))

    def kinds_for(self, repo: str) -> list[str]:
        return sorted(set(map(kind_of, self.devices))) if self.terms.shares.get(repo) else []

    def never_meets(self, repo: str, wish: Wish) -> str | None:
        """Say why no wait would help."""
        share, size, longest = self.terms.shares.get(repo, 0), len(self.of_kind(wish.kind)), self.terms.max_seconds
        if not self.devices:
            return "this host has no pool. Name a card that the repo is granted, or ask the operator for gpugate_pool."
        if not share:
            return f"repo {repo} has no share of the pool. Ask the operator to give it `pool: {{cards: 1}}`."
        if not size:
            return f"the pool has no {wish.kind}. Ask for {' or '.join(f'{k}=any' for k in self.kinds_for(repo))}."
        if not wish.count:
            return f"it asks for no card. Write {wish.kind}=any, or {wish.kind}=any:2 for two."
        if wish.count > size:
            return f"the pool has only {counted(size, 'card')} of that kind. Ask for fewer."
        if wish.count > share:
            return f"repo {repo} may hold only {counted(share, 'card')} of the pool at once. Ask for fewer."
        if wish.seconds and longest and wish.seconds > longest:
            return f"its {TIME_LABEL} is longer than the pool's max_time, {duration_text(longest)}. Ask for less."
        return None


def terms_path(grants_path: Path) -> Path:
    return grants_path.with_name("pool.json")


def read_terms(path: Path) -> Terms | None:
    document = read_document(path, _FORMAT, _CURE)
    if document is None:
        return None
    try:
        return Terms(
            {str(repo): int(count) for repo, count in document["shares"].items()},
            *(None if document[key] is None else int(document[key]) for key in ("max_seconds", "idle_seconds")),
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(path, f"is unreadable ({type(error).__name__}: {error}). {_CURE}") from error


def require_terms(path: Path) -> Terms:
    """For a host whose pool has cards."""
    if terms := read_terms(path):
        return terms
    raise DamagedError(path, f"is missing. {_CURE}")


def write_terms(path: Path, terms: Terms) -> None:
    write_atomically(path, to_json({"format": _FORMAT, **asdict(terms)}))
