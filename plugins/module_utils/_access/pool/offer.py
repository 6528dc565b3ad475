"""What the pool has to give, and which of it could ever meet a wish."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._base.cdi_names import kind_of
from ..._base.text import counted, size_text
from ..._base.times import duration_text
from ..._base.wishes import PART_LABEL, TIME_LABEL, Wish
from ..._cards.catalog import Cards
from ..._declare.grants import Terms

# A card reports up to this much less than its box says: an L40S of 48G has 46,068 MiB.
_BOX_SLACK = 0.08


@dataclass(frozen=True)
class Traits:
    """What a card was last seen to be."""

    model: str = ""
    memory_mib: int | None = None
    compute_capability: str | None = None
    # Its UUID, where its driver can cap a container's memory.
    cap_uuid: str | None = None
    # How many NVLinks join it to each of these other names.
    nvlinks: Mapping[str, int] = field(default_factory=dict)

    def suits(self, wish: Wish) -> bool:
        memory = self.memory_mib or 0
        if memory < wish.min_mib * (1 - _BOX_SLACK) or memory < wish.part_mib:
            return False
        is_of_a_model = not wish.models or any(_is_named(self.model, words) for words in wish.models)
        return is_of_a_model and self.compute_capability not in wish.unfit

    def describe(self) -> str:
        size = f" of {size_text(self.memory_mib << 20)}" if self.memory_mib else ""
        return f"{self.model.removeprefix('NVIDIA ') or 'a card whose model is not known yet'}{size}"


_UNSEEN = Traits()


@dataclass(frozen=True)
class Pool:
    terms: Terms = field(default_factory=Terms)
    # The card behind each of its names.
    devices: Mapping[str, Cards] = field(default_factory=dict)
    # The same for the reservations with `lend_idle`, which only a preemptible job gets.
    lent: Mapping[str, Cards] = field(default_factory=dict)
    # Why each of these names takes no new claim.
    out_of_service: Mapping[str, str] = field(default_factory=dict)
    grace_seconds: int = 0
    # By name. The book of claims has them.
    traits: Mapping[str, Traits] = field(default_factory=dict)

    @property
    def offered(self) -> Mapping[str, Cards]:
        return {**self.devices, **self.lent}

    def traits_of(self, device: str) -> Traits:
        return self.traits.get(device, _UNSEEN)

    def of_kind(self, kind: str) -> list[str]:
        return [device for device in self.devices if kind_of(device) == kind]

    def most(self, repo: str, kind: str) -> int:
        """Return how many cards one container of the repo can have in its own right."""
        return min(self.terms.share_of_one(repo), len(self.of_kind(kind)))

    def kinds_for(self, repo: str) -> list[str]:
        return sorted(set(map(kind_of, self.devices))) if self.terms.shares.get(repo) else []

    def within_reach(self, repo: str, wish: Wish) -> list[str]:
        """Return the names of the wish's kind that the repo may ask for in that way, whatever their cards are."""
        pooled = self.of_kind(wish.kind) if self.terms.shares.get(repo) else []
        return pooled + [device for device in self.lent if wish.preemptible and kind_of(device) == wish.kind]

    def suitable(self, repo: str, wish: Wish) -> list[str]:
        return [device for device in self.within_reach(repo, wish) if self.traits_of(device).suits(wish)]

    def weight(self, wish: Wish, device: str) -> float:
        """Return how much of the card counts against a share."""
        return wish.part_mib / (self.traits_of(device).memory_mib or wish.part_mib) if wish.part_mib else 1.0

    def never_meets(self, repo: str, wish: Wish) -> str | None:
        """Say why no wait would help."""
        reach, longest = self.within_reach(repo, wish), self.terms.max_seconds
        if not reach:
            return self._why_out_of_reach(repo, wish)
        if not wish.count:
            return f"it asks for no card. Write {wish.kind}=any, or {wish.kind}=any:2 for two."
        if wish.count > len(reach):
            return f"the pool has only {counted(len(reach), 'card')} of that kind. Ask for fewer."
        if wish.count > self.terms.shares.get(repo, 0) and not wish.preemptible:
            share = counted(self.terms.shares[repo], "card")
            return f"repo {repo} may hold only {share} of the pool at once. Ask for fewer."
        if wish.count > self.terms.share_of_one(repo) and not wish.preemptible:
            cap = counted(self.terms.share_of_one(repo), "card")
            return f"each member of repo {repo} may hold only {cap} of the pool at once. Ask for fewer."
        if wish.seconds and longest and wish.seconds > longest:
            return f"its {TIME_LABEL} is longer than the pool's max_time, {duration_text(longest)}. Ask for less."
        if wish.part_mib and not self.terms.parts:
            return f"this pool gives whole cards. Leave out {PART_LABEL}, or ask the operator for `parts: true`."
        return self._why_none_suits(reach, wish)

    def _why_out_of_reach(self, repo: str, wish: Wish) -> str:
        if not self.devices:
            return "this host has no pool. Name a card that the repo is granted, or ask the operator for gpugate_pool."
        if not self.terms.shares.get(repo):
            return f"repo {repo} has no share of the pool. Ask the operator to give it `pool: {{cards: 1}}`."
        return f"the pool has no {wish.kind}. Ask for {' or '.join(f'{k}=any' for k in self.kinds_for(repo))}."

    def _why_none_suits(self, reach: list[str], wish: Wish) -> str | None:
        """A card that has not been seen yet may turn out to suit."""
        hopes = sum(device not in self.traits or self.traits[device].suits(wish) for device in reach)
        if hopes >= wish.count:
            return None
        sorts = [self.traits_of(device).describe() for device in reach]
        has = ", ".join(f"{sorts.count(sort)} x {sort}" for sort in dict.fromkeys(sorts))
        how_many = f"only {counted(hopes, 'card')}" if hopes else "no card"
        return f"the pool has {how_many} {wish.describe_needs()}. It has {has}. Ask for one of those."


def _is_named(model: str, wanted: tuple[str, ...]) -> bool:
    """Whole words count, so an A10 is no A100. Neighbours may be run together, as in RTX4090."""
    words = re.findall("[a-z0-9]+", model.lower())
    spellings = {"".join(words[first:last]) for first in range(len(words)) for last in range(first + 1, len(words) + 1)}
    return spellings.issuperset(wanted)
