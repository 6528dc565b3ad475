"""A container that asks for any free card: the name of its own that it is made with, and what it is told."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime
from typing import Any

from ..._access.admission import Admission
from ..._access.pool.claims import Book, Claim
from ..._access.pool.turns import next_turns
from ..._base.cdi_names import QUEUE_LABEL, TIME_LABEL, Wish, as_typed, own_wish, wish_of, with_labels
from ..._base.errors import GpugateError
from ..._base.times import duration_text
from ..._declare.grants import Terms
from .containers import Creation, stored_devices
from .devices import cdi_request
from .refusal import Refusal


def concerns_the_pool(creation: Creation) -> bool:
    labels = creation.document.get("Labels")
    has_label = isinstance(labels, dict) and (QUEUE_LABEL in labels or TIME_LABEL in labels)
    return has_label or any(map(wish_of, creation.devices))


def with_own_name(creation: Creation, admission: Admission, book: Book, token: str, now: datetime) -> Creation:
    """Its `devices` become those that it may get."""
    labels = creation.document.get("Labels")
    wishes = {name: wish for name in creation.devices if name not in admission.granted and (wish := wish_of(name))}
    if not wishes:
        unused = [label for label in (QUEUE_LABEL, TIME_LABEL) if isinstance(labels, dict) and label in labels]
        warnings = [f"the label {label} does nothing without a card of the pool, KIND=any." for label in unused]
        return replace(creation, warnings=[*creation.warnings, *warnings])
    if len(wishes) > 1:
        raise Refusal("a container asks the pool once, for one kind. For two cards, write nvidia.com/gpu=any:2.")
    ((typed, wish),) = wishes.items()
    try:
        wish = with_labels(wish, labels if isinstance(labels, dict) else {})
    except GpugateError as error:
        raise Refusal(str(error), 400) from None
    if never := admission.pool.never_meets(admission.repo, wish):
        raise Refusal(f"{typed} is refused: {never}")

    host_config = creation.document["HostConfig"]
    policy = host_config.get("RestartPolicy")
    has_policy = isinstance(policy, dict) and policy.get("Name") not in (None, "", "no")
    wish = replace(wish, token=token, removes=wish.queues and host_config.get("AutoRemove") is True and not has_policy)
    others = [name for name in creation.devices if name != typed]
    host_config = {**host_config, "DeviceRequests": [cdi_request([*others, wish.own_name])]}
    document = {**creation.document, "HostConfig": {**host_config, **({"AutoRemove": False} if wish.removes else {})}}
    devices = [*others, *admission.pool.of_kind(wish.kind)]
    warnings = [*creation.warnings, *_limits(wish, admission.pool.terms)]
    if wish.queues:
        entry = Claim(admission.repo, token, "", wish.own_name, queues=True)
        reason = next_turns(replace(book, claims=(*book.claims, entry)), admission.pool, now).reasons.get(token)
        warnings += [f"this container will wait its turn, since {reason}. See `gpugate queue`."] if reason else []
    return replace(creation, document=document, devices=devices, warnings=warnings)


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
    return [f"this container is stopped {', or '.join(cases)}. `gpugate queue` shows when."] if cases else []
