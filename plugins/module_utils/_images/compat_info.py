"""The answer of `cuda_compat_info`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._base.commands import find_program, run
from .._base.errors import GpugateError
from .._base.text import excerpt, mask
from .._base.versions import dotted
from .._cards.record import read_inventory
from .cuda.cards import Card, driver_ceiling
from .cuda.contents import CUDA, Contents
from .cuda.verdict import Assessment, assess, cards_that_count, highest_driver, worst
from .cuda.what_if import Supposition
from .fleet import cards_of
from .results import copy_result, suitable_result, version_result


def cards_in_question(inventory_path: Path, supposition: Supposition, wsl: bool, architecture: str = "") -> list[Card]:
    described = supposition.names_driver and supposition.names_card
    inventory = None if described else read_inventory(inventory_path)
    if inventory is None and not supposition.names_driver:
        raise GpugateError(
            f"There is no inventory at {inventory_path}. Run site.yml or gpu_inventory first, or give driver_version."
        )
    # An inventory from before 1.1 does not name the processor.
    cards = cards_of([{"machine": os.uname().machine, **inventory}] if inventory else [])
    if supposition.names_driver:
        cards = [card for card in cards if not card.target] or [Card(wsl=wsl)]
    return [replace(card, architecture=architecture or card.architecture) for card in supposition.applied_to(cards)]


def installed_toolkit() -> str | None:
    """Return the release of the host's own nvcc. It is reported only so that nobody takes it for the ceiling."""
    try:
        output = run(find_program("nvcc") or "/usr/local/cuda/bin/nvcc", "--version", timeout=10)
    except GpugateError:
        return None
    match = re.search(r"release ([0-9]+\.[0-9]+)", output.stdout)
    return match[1] if match else None


def describe_compatibility(contents: Contents, cards: Sequence[Card], toolkit: str | None) -> dict[str, Any]:
    assessments = [assess(contents, card) for card in cards_that_count(contents, cards) or [Card()]]
    deciding = worst(assessments)
    outcomes = [each.requirement for each in assessments]
    requirement = min(outcomes, key=lambda outcome: (False, None, True).index(outcome.satisfied))
    runtimes = [copy.version for copy in contents.in_use() or contents.live(CUDA)]
    reasons = [*map(mask, _reasons(deciding, assessments)), *_about_numbers(deciding.card, toolkit)]
    return {
        "requirement_satisfied": requirement.satisfied,
        "requirement_error": requirement.error and excerpt(requirement.error, 400),
        "verdict": deciding.verdict.value if cards else "unknown",
        "decided_by": (mask(deciding.judgements[0].file) if cards else "") or None,
        "layers_read": contents.files_read,
        "suitable": suitable_result(cards),
        "reasons": reasons if cards else ["The inventory lists no NVIDIA GPU. Give driver_version to ask about one."],
        "driver_cuda": version_result(deciding.card.ceiling),
        "toolkit_cuda": toolkit,
        "runtime_cuda": version_result(max(runtimes, default=())),
        "lowest_native_driver": highest_driver([each.lowest_native_driver for each in assessments]),
        "lowest_driver": highest_driver([each.lowest_driver for each in assessments]),
        "cuda_copies": [{**copy_result(copy), "verdict": verdict.value} for copy, verdict in deciding.by_copy],
        "cards": [_card_result(each) for each in assessments] if cards else [],
    }


def _reasons(deciding: Assessment, assessments: Sequence[Assessment]) -> Iterator[str]:
    """Give the deciding card's reasons, then what differs for each other card."""
    for assessment in (deciding, *(each for each in assessments if each is not deciding)):
        for reason in assessment.reasons:
            shared = all(reason in each.reasons for each in assessments)
            if not shared:
                yield f"{assessment.card.name or 'One card'}: {reason}"
            elif assessment is deciding:
                yield reason


def _about_numbers(card: Card, toolkit: str | None) -> Iterator[str]:
    usual = driver_ceiling(card.driver_number, card.wsl)
    if usual and usual != card.ceiling:
        yield (
            f"Driver {card.driver} usually has the ceiling CUDA {dotted(usual)}, not {dotted(card.ceiling)}. "
            "The ceiling is what nvidia-smi prints, not the version of nvcc or of an image."
        )
    if toolkit:
        yield f"The host's own toolkit (nvcc {toolkit}) plays no part: a container brings its own runtime."


def _card_result(assessment: Assessment) -> dict[str, Any]:
    card = assessment.card
    return {
        "name": card.name or None,
        "driver_version": card.driver or None,
        "brand": card.brand or None,
        "compute_capability": version_result(card.capability),
        "requirement_satisfied": assessment.requirement.satisfied,
        "verdict": assessment.verdict.value,
    }
