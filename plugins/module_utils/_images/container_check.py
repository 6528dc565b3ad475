"""The gate's question: is there something to say before this image starts on these cards?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .cuda.cards import recorded_cards
from .cuda.contents import Contents
from .cuda.fit import Verdict
from .cuda.requirement import is_disabled, requirements_in
from .cuda.verdict import Assessment, assess, lowest_drivers, refusal_by_nvidia
from .history.evidence import read_contents
from .history.steps import environment

# NVIDIA's longest expression is under 2,000 characters, and no real image holds a dozen copies of CUDA.
_MAX_VARIABLES = 2_000
_MAX_VARIABLE_LENGTH = 8_192
_MAX_REQUIREMENTS = 8
_MAX_COPIES = 64


@dataclass(frozen=True)
class ImageFinding:
    incompatible: bool
    message: str


def check_container(
    image_env: Sequence[str],
    image_labels: Mapping[str, str],
    history: Sequence[str],
    container_env: Sequence[str],
    gpus: Sequence[Mapping[str, Any]],
    platform: str,
    machine: str = "",
    architecture: str = "amd64",
    sizes: Sequence[int] | None = None,
) -> ImageFinding | None:
    """Return the gravest finding among the cards, or None where there is nothing to act on.

    An image that works, be it by minor-version compatibility, is passed in silence unless NVIDIA's own check would
    refuse it. So is one that cannot be judged. `sizes` are those of the history's steps.
    """
    image_env = _bounded(image_env)
    env = environment([*image_env, *_bounded(container_env)])
    cards = [card for card in recorded_cards(gpus, platform, machine) if not card.target]
    if is_disabled(env) or not cards:
        return None
    # A container's variables change what NVIDIA checks, but not what the image holds.
    contents = read_contents(
        image_env, image_labels, history, architecture, None if sizes is None else dict(enumerate(sizes))
    )
    contents = replace(
        contents,
        copies=tuple(copy for copy in contents.copies if not copy.removed)[:_MAX_COPIES],
        requirements=requirements_in(env)[:_MAX_REQUIREMENTS],
        requirements_disabled=False,
    )
    findings = filter(None, (_finding(contents, assess(contents, card)) for card in cards))
    return max(findings, key=lambda finding: finding.incompatible, default=None)


def _bounded(env: Sequence[str]) -> list[str]:
    return [entry[:_MAX_VARIABLE_LENGTH] for entry in env[-_MAX_VARIABLES:]]


def _finding(contents: Contents, assessment: Assessment) -> ImageFinding | None:
    if assessment.verdict is Verdict.UNKNOWN:
        return None
    deciding = assessment.judgements[0]
    if deciding.cure:
        return ImageFinding(deciding.verdict is Verdict.INCOMPATIBLE, f"{deciding.reason} {deciding.cure}")
    if assessment.caveats:
        return ImageFinding(False, assessment.caveats[0])
    if assessment.requirement.satisfied is False:
        card = assessment.card
        outlook = "CUDA may fail"
        if assessment.verdict is Verdict.MINOR_VERSION:
            outlook = "CUDA runs only by minor-version compatibility, without newer PTX or driver features"
        native = lowest_drivers(contents, card)[0] if assessment.verdict is not Verdict.NATIVE else None
        cure = f"install driver {native} or newer" if native else "correct its NVIDIA_REQUIRE_* variables"
        return ImageFinding(
            False,
            f"{refusal_by_nvidia(assessment.requirement)} on driver {card.driver}, and {outlook}. "
            f"Use an image made for this driver and card, {cure}, or set NVIDIA_DISABLE_REQUIRE=1.",
        )
    return None
