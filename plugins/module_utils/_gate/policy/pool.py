"""A container that asks for any free card: the name of its own that it is made with, and what it is told."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from ..._access.admission import Admission
from ..._access.pool.claims import Book, Claim
from ..._access.pool.limits import OVER_SECONDS
from ..._access.pool.offer import Pool
from ..._access.pool.turns import latest_starts, next_turns
from ..._base.errors import GpugateError
from ..._base.text import size_text
from ..._base.times import duration_text, format_time
from ..._base.wishes import ATTENDED_LABEL, LABELS, Wish, as_typed, own_wish, require_known_labels, wish_of, with_labels
from ..._declare.grants import Terms
from .containers import Creation, stored_devices
from .devices import cdi_request
from .refusal import Refusal

_ANY_TOKEN = "0" * 16
# A create must stay quick, so behind a long queue it goes without a time.
_EFFORT = 2000


class Queue(NamedTuple):
    """The pool as one member finds it."""

    admission: Admission
    book: Book
    account: str
    now: datetime

    @property
    def pool(self) -> Pool:
        return replace(self.admission.pool, traits=self.book.traits)

    def with_entry(self, wish: Wish) -> Book:
        entry = Claim(self.admission.repo, wish.token, "", wish.own_name, account=self.account, queues=wish.queues)
        return replace(self.book, claims=(*self.book.claims, entry))

    def why_it_waits(self, wish: Wish) -> str | None:
        return next_turns(self.with_entry(wish), self.pool, self.now).reasons.get(wish.token)

    def free_cards(self, kind: str) -> int:
        """Return how many the member could have at once."""
        counts = range(self.pool.most(self.admission.repo, kind), 0, -1)
        return next((count for count in counts if not self.why_it_waits(Wish(kind, count, _ANY_TOKEN))), 0)


def concerns_the_pool(creation: Creation) -> bool:
    has_label = any(label.strip().lower().startswith("gpugate.") for label in _labels(creation))
    return has_label or any(map(wish_of, creation.devices))


def with_own_name(
    creation: Creation, queue: Queue, token: str, unfit: Callable[[Sequence[str]], tuple[str, ...]] = lambda _names: ()
) -> Creation:
    """Its `devices` become those that it may get. `unfit` names the compute capabilities that fail its image."""
    labels, repo, pool = _labels(creation), queue.admission.repo, queue.pool
    typed = [name for name in creation.devices if name not in queue.admission.granted and wish_of(name)]
    if len(typed) > 1:
        raise Refusal(
            "a container can have only one device that ends in =any. For two cards, write nvidia.com/gpu=any:2."
        )
    try:
        require_known_labels(labels)
        wish = next((with_labels(each, labels) for each in map(wish_of, typed) if each), None)
    except GpugateError as error:
        raise Refusal(str(error), 400) from None
    if wish is None:
        unused = [
            f"the label {each} does nothing without a card of the pool, as with --device nvidia.com/gpu=any."
            for each in LABELS
            if each in labels
        ]
        return replace(creation, warnings=[*creation.warnings, *unused])
    if never := pool.never_meets(repo, wish):
        raise Refusal(f"{typed[0]} is refused: {never}")
    # Where no card would be left, cuda_check decides.
    choosy = replace(wish, unfit=unfit(pool.within_reach(repo, wish)))
    wish = wish if pool.never_meets(repo, choosy) else choosy

    host_config = creation.document["HostConfig"]
    policy = host_config.get("RestartPolicy")
    has_policy = isinstance(policy, dict) and policy.get("Name") not in (None, "", "no")
    if wish.is_attended and has_policy:
        raise Refusal(f"a restart policy starts it with nobody waiting. Leave out --restart, or {ATTENDED_LABEL}.", 400)
    wish = replace(wish, token=token, removes=wish.queues and host_config.get("AutoRemove") is True and not has_policy)
    others = [name for name in creation.devices if name not in typed]
    host_config = {**host_config, "DeviceRequests": [cdi_request([*others, wish.own_name])]}
    document = {**creation.document, "HostConfig": {**host_config, **({"AutoRemove": False} if wish.removes else {})}}
    cards = pool.suitable(repo, wish) or pool.within_reach(repo, wish)
    warnings = [*creation.warnings, *_limits(wish, pool.terms), *_manner(wish, pool, cards), *_outlook(wish, queue)]
    return replace(creation, document=document, devices=[*others, *cards], warnings=warnings)


def _labels(creation: Creation) -> dict[str, object]:
    labels = creation.document.get("Labels")
    return labels if isinstance(labels, dict) else {}


def without_own_name(container: dict[str, Any]) -> dict[str, Any]:
    """Show the request as it was made, to people and to the tools that copy a container."""
    if wish := own_wish(stored_devices(container)):
        host_config = container["HostConfig"]
        host_config["AutoRemove"] = host_config.get("AutoRemove") or wish.removes
        for request in host_config["DeviceRequests"]:
            request["DeviceIDs"] = list(map(as_typed, request["DeviceIDs"]))
    return container


def _limits(wish: Wish, terms: Terms) -> list[str]:
    seconds = wish.seconds or terms.max_seconds
    cases = [f"{duration_text(seconds)} after it gets its cards"] if seconds else []
    if terms.idle_seconds:
        cases.append(f"once it has left its cards idle for {duration_text(terms.idle_seconds)} and another job waits")
    return [f"this container will be stopped {', or '.join(cases)}. `gpugate queue` shows when."] if cases else []


def _manner(wish: Wish, pool: Pool, cards: Sequence[str]) -> Iterator[str]:
    part = size_text(wish.part_mib << 20)
    if wish.part_mib and all(pool.traits_of(card).cap_uuid for card in cards):
        yield f"this container shares its card. The driver caps it at {part}."
    elif wish.part_mib:
        yield (
            "this container shares its card, and nothing caps its memory or its neighbours'. It is stopped if it "
            f"uses more than {part} for {OVER_SECONDS} s."
        )
    if wish.preemptible:
        yield (
            f"this container is preemptible. When its card is wanted, it gets its stop signal and up to "
            f"{duration_text(pool.grace_seconds)} to save, and queues again."
        )


def _outlook(wish: Wish, queue: Queue) -> Iterator[str]:
    if wish.queues and (reason := queue.why_it_waits(wish)):
        latest = latest_starts(queue.with_entry(wish), queue.pool, queue.now, _EFFORT).get(wish.token)
        promise = f" As things stand, it starts by {format_time(latest)}." if latest else ""
        yield f"this container will wait its turn, since {reason}.{promise} See `gpugate queue`."
