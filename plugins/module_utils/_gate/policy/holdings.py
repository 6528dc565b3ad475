"""A repo's names as stock tools think of them: so many cards of a vendor, each with an index, a UUID and nodes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..._cdi.names import NVIDIA_KIND
from ..._grants.admission import Admission
from ..._grants.pool import names as pool_names
from .refusal import Refusal, quoted

# The families of names
NVIDIA, AMD, DRI = "NVIDIA", "AMD", "DRI"

_INDEX = re.compile(r"[^=]+=(?:gpu)?([0-9]+)(?::[0-9]+)?")

Gpu = Mapping[str, Any]


class Card(NamedTuple):
    """A card, or a MIG instance."""

    # What CUDA_VISIBLE_DEVICES calls it among all of the host's
    label: str
    spellings: frozenset[str]


class Wish(NamedTuple):
    """These cards, or else so many, or else all. The first family is preferred."""

    families: tuple[str, ...]
    count_of_cards: int | None = None
    ids: tuple[str, ...] = ()
    # Whether all may be none
    is_optional: bool = False


class Choice(NamedTuple):
    names: list[str]
    cards: list[Card]
    # Whether the names bring other cards too, as `all` does.
    has_surplus: bool = False


class Holdings:
    """The inventory only tells the names apart. However stale it is, nothing but a granted name comes out."""

    def __init__(self, admission: Admission, gpus: Sequence[Gpu]) -> None:
        self.admission = admission
        self._gpus = gpus

    def names(self, *families: str) -> list[str]:
        granted = sorted(self.admission.granted, key=_natural_order)
        return [name for family in families for name in granted if self.family(name) == family]

    def pool_kind(self, *families: str) -> str | None:
        """Return a kind that the repo may take from the pool."""
        pool, repo = self.admission.pool, self.admission.repo
        kinds = (
            pool_names.kind_of(name) for family in families for name in pool.devices if self.family(name) == family
        )
        return next((kind for kind in kinds if pool.most(repo, kind)), None)

    def family(self, name: str) -> str:
        kind, _separator, device = name.partition("=")
        if kind == NVIDIA_KIND:
            return NVIDIA
        if device.startswith("renderD"):
            return DRI
        is_amds = any(gpu["vendor"] == "amd" and name in gpu["cdi_names"] for gpu in self._gpus)
        return AMD if is_amds or "amd" in kind else ""

    def cards(self, name: str) -> list[Card]:
        """A name that the inventory does not know stands for one card of its own."""
        device, divided = name.partition("=")[2], self.family(name) == NVIDIA
        gpus = [gpu for gpu in self._gpus if name in gpu["cdi_names"]]
        cards = [card for position, gpu in enumerate(gpus) for card in _cards_of(gpu, position, divided)]
        own = [card for card in cards if device == "all" or device in card.spellings]
        return own or [Card(device, frozenset({device, device.removeprefix("gpu"), f"/dev/dri/{device}"}))]


def choose(wish: Wish, holdings: Holdings) -> Choice:
    """Turn a wish into the repo's names, or refuse with what stands in its way."""
    if choice := _from_the_pool(wish, holdings):
        return choice
    reach = {name: holdings.cards(name) for name in holdings.names(*wish.families)}
    # A card with a name of its own comes first, since that name brings no other.
    cards = list(dict.fromkeys(card for each in sorted(reach.values(), key=len) for card in each))
    repo, what = f"repo {holdings.admission.repo}", " or ".join(wish.families)
    if missing := [each for each in wish.ids if not any(each in card.spellings for card in cards)]:
        raise Refusal(f"{repo} has no {what} card {', '.join(map(quoted, missing[:8]))}.")
    if not (cards or wish.is_optional or wish.count_of_cards == 0):
        raise Refusal(f"{repo} has no {what} card.")
    if (wish.count_of_cards or 0) > len(cards):
        raise Refusal(f"{repo} has only {len(cards)} {what} card{'s' * (len(cards) > 1)}.")

    named = dict.fromkeys(next(card for card in cards if each in card.spellings) for each in wish.ids)
    wanted = list(named) or cards[: wish.count_of_cards]
    fitting = sorted(reach, key=lambda name: (len(set(reach[name]) - set(wanted)), -len(reach[name])))
    names = list(dict.fromkeys(next(name for name in fitting if card in reach[name]) for card in wanted))
    names = [name for name in names if set(wanted) <= set(reach[name])][:1] or names
    return Choice(names, wanted, any(card not in wanted for name in names for card in reach[name]))


def _from_the_pool(wish: Wish, holdings: Holdings) -> Choice | None:
    """Only for a repo with no grant of that family, not even one that is suspended. All is as many as it may hold."""
    admission, kind = holdings.admission, holdings.pool_kind(*wish.families)
    has_grant = any(holdings.family(name) in wish.families for name in (*admission.granted, *admission.withheld))
    if kind is None or has_grant or wish.ids or wish.is_optional or wish.count_of_cards == 0:
        return None
    asked = pool_names.Wish(kind, wish.count_of_cards or admission.pool.most(admission.repo, kind))
    if never := admission.pool.never_meets(admission.repo, asked):
        raise Refusal(never)
    return Choice([asked.as_typed], [])


def _cards_of(gpu: Gpu, position: int, divided: bool) -> Iterator[Card]:
    # WSL's cards have no names of their own.
    index = next((match[1] for match in map(_INDEX.fullmatch, gpu["cdi_names"]) if match), str(position))
    instances = gpu.get("mig_instances") if divided else None
    for instance in instances or ():
        place = f"{index}:{instance['index']}"
        yield Card(instance.get("uuid") or place, frozenset(filter(None, (place, instance.get("uuid")))))
    if not instances:
        devices = {name.partition("=")[2] for name in gpu["cdi_names"]} - {"all"}
        yield Card(index, frozenset(filter(None, (index, gpu.get("uuid"), *gpu.get("device_nodes", ()), *devices))))


def _natural_order(name: str) -> tuple[str, bool, int, str]:
    kind, _separator, device = name.partition("=")
    return kind, device == "all", len(device), device
