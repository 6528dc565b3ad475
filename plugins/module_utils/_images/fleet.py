"""The hosts that `images.yml` asks about: each one's cards, or why they are not known."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Mapping
from typing import Any

from .._base.errors import GpugateError
from .._base.text import excerpt
from .._base.versions import dotted
from .._cards.record import INVENTORY_FORMAT
from .cuda.cards import Card, recorded_cards
from .cuda.what_if import Supposition


def cards_of(inventories: Iterable[Mapping[str, Any]]) -> list[Card]:
    """Return the distinct cards of several hosts."""
    cards = []
    for inventory in inventories:
        gpus = inventory.get("gpus")
        if not isinstance(gpus, list) or not all(isinstance(gpu, dict) for gpu in gpus):
            raise GpugateError("An inventory has no list of gpus. Pass the `inventory` that gpu_inventory returns.")
        cards += recorded_cards(gpus, inventory.get("platform", "native"), inventory.get("machine") or "")
    return list(dict.fromkeys(cards))


def build_fleet(slurped: Mapping[str, Mapping[str, Any]], supposition: Supposition) -> dict[str, dict[str, Any]]:
    """Turn each host's result of `slurp` into `gpus`, `platform` and `machine`, as in an inventory, and a `problem`."""
    fleet = {}
    for host, result in slurped.items():
        cards, problem = _read_host(result)
        fleet[host] = _entry(Supposition(supposition.driver, supposition.ceiling).applied_to(cards), problem)
    has_nvidia = any(not card.target for card in cards_of(fleet.values()))
    if supposition.names_driver and (supposition.names_card or not has_nvidia):
        fleet[f"driver {supposition.driver}"] = _entry(supposition.applied_to([Card()]), None)
    return fleet


def _read_host(result: Mapping[str, Any]) -> tuple[list[Card], str | None]:
    if result.get("unreachable"):
        return [], f"It is unreachable: {excerpt(str(result.get('msg', '')), 200)}"
    if "content" not in result:
        return [], f"Its inventory was not read ({excerpt(str(result.get('msg', '')), 200)}). Run site.yml first."
    try:
        inventory = json.loads(base64.b64decode(result["content"]))
        if inventory["format"] > INVENTORY_FORMAT:
            return [], f"Its inventory has the newer format {inventory['format']}. Upgrade the gpugate.host collection."
        return recorded_cards(inventory["gpus"], inventory["platform"], inventory.get("machine") or ""), None
    except (AttributeError, KeyError, TypeError, ValueError):
        return [], "Its inventory is damaged. Run site.yml to record it again."


def _entry(cards: list[Card], problem: str | None) -> dict[str, Any]:
    gpus = [
        {
            "vendor": "amd" if card.target else "nvidia",
            "target": card.target,
            "name": card.name,
            "driver_version": card.driver,
            "cuda_version": dotted(card.ceiling),
            "brand": card.brand,
            "compute_capability": dotted(card.capability),
        }
        for card in cards
    ]
    return {
        "gpus": gpus,
        "platform": "wsl" if any(card.wsl for card in cards) else "native",
        "machine": next((card.architecture for card in cards), ""),
        "problem": problem,
    }
