"""Whether an image works on a set of cards. Each copy of CUDA is weighed alone, and the worst one decides."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .._common.masking import excerpt
from .._common.versions import dotted
from .cards import Card
from .contents import CUDA, CUDNN, Contents, Copy
from .copy_verdict import (
    Judgement,
    Verdict,
    can_use_compat,
    driver_order,
    judge_capability,
    judge_copy,
    minor_version_driver,
    native_driver,
)
from .requirement import Outcome, evaluate_all
from .tables import CONSUMER_BRANDS, CUDNN_FLOOR_CAPABILITY, CUDNN_FLOOR_RELEASE


@dataclass(frozen=True)
class Assessment:
    """The answer for one card. `judgements` are worst first; `caveats` are risks that leave the verdict as it is."""

    card: Card
    requirement: Outcome
    verdict: Verdict
    by_copy: tuple[tuple[Copy, Verdict], ...]
    judgements: tuple[Judgement, ...]
    caveats: tuple[str, ...]
    reasons: tuple[str, ...]
    lowest_native_driver: str | None
    lowest_driver: str | None


def assess(contents: Contents, card: Card) -> Assessment:
    copies = contents.live(CUDA)
    judged = [(copy, judge_copy(copy, contents, card)) for copy in copies]
    judgements = sorted((judgement for _subject, judgement in judged), key=lambda each: -each.verdict.severity) or [
        Judgement(Verdict.UNKNOWN, "The image shows no CUDA, though a script or a copied stage may have added one.")
    ]
    requirement = Outcome(True) if contents.requirements_disabled else evaluate_all(contents.requirements, card)
    caveats = tuple(_caveats(contents, card))
    reasons = [
        *(f"{each.reason} {each.cure}".rstrip() for each in judgements),
        *caveats,
        *_requirement_reasons(contents, card, requirement),
        *_remarks(contents, card, judgements[0].verdict),
    ]
    native, at_all = _lowest_drivers(copies, contents, card)
    return Assessment(
        card=card,
        requirement=requirement,
        verdict=judgements[0].verdict,
        by_copy=tuple((copy, judgement.verdict) for copy, judgement in judged),
        judgements=tuple(judgements),
        caveats=caveats,
        reasons=tuple(dict.fromkeys(reasons)),
        lowest_native_driver=native,
        lowest_driver=at_all,
    )


def worst(assessments: Sequence[Assessment]) -> Assessment:
    return max(assessments, key=lambda each: (each.verdict.severity, each.requirement.satisfied is False))


def refusal_by_nvidia(requirement: Outcome) -> str:
    condition = (requirement.error or "").partition(", please update")[0]
    return f"NVIDIA's own check would refuse the image ({excerpt(condition)})"


def _requirement_reasons(contents: Contents, card: Card, requirement: Outcome) -> Iterator[str]:
    if contents.requirements_disabled:
        yield "The image sets NVIDIA_DISABLE_REQUIRE, which turns NVIDIA's own check off."
    elif requirement.satisfied is False:
        yield f"{refusal_by_nvidia(requirement)}. That check does not run for CDI devices."
    elif requirement.satisfied is None:
        yield "NVIDIA's own check turns on the driver's version or its ceiling, and one of them is not known."
    elif not card.brand and not evaluate_all(contents.requirements, replace(card, brand="GeForce")).satisfied:
        yield "NVIDIA's own check passes only for some brands, not for GeForce, and the card's brand is not known."


def _caveats(contents: Contents, card: Card) -> Iterator[str]:
    if card.brand in CONSUMER_BRANDS and not card.wsl and card.ceiling and contents.compat > card.ceiling:
        yield (
            f"The image's cuda-compat {dotted(contents.compat)} does not work on {card.brand} cards, yet the CDI hook "
            "may load it. If CUDA fails with error 804, remove /usr/local/cuda/compat from the image."
        )
    for copy in contents.live(CUDNN):
        if copy.version >= CUDNN_FLOOR_RELEASE and () < card.capability < CUDNN_FLOOR_CAPABILITY:
            yield (
                f"Cards of compute capability {dotted(card.capability)} cannot use {copy.title}. "
                f"Use a cuDNN older than {dotted(CUDNN_FLOOR_RELEASE)}."
            )


def _remarks(contents: Contents, card: Card, verdict: Verdict) -> Iterator[str]:
    branch = card.driver_number[0] if card.driver else None
    if (
        verdict is Verdict.MINOR_VERSION
        and card.brand
        and branch in contents.compat_branches
        and all(can_use_compat(copy.version, contents, card) for copy in contents.live(CUDA))
        and contents.compat > card.ceiling
    ):
        yield f"Where the CDI hook loads the image's cuda-compat, the ceiling rises to CUDA {dotted(contents.compat)}."
    if contents.opaque_steps:
        yield "The image installs packages from a file, which may bring a CUDA that is not weighed here."
    if not card.capability and contents.live(CUDA):
        yield "The card's compute capability is not known, so only the driver was weighed."


def _lowest_drivers(copies: Sequence[Copy], contents: Contents, card: Card) -> tuple[str | None, str | None]:
    if not copies or not all(copy.version for copy in copies):
        return None, None
    obstacles = filter(None, (judge_capability(copy.title, copy, card) for copy in copies))
    if any(obstacle.verdict is Verdict.INCOMPATIBLE for obstacle in obstacles):
        return None, None
    native = highest_driver([native_driver(copy.version, card) for copy in copies])
    at_all = highest_driver([minor_version_driver(copy.version, card) for copy in copies])
    forward = card.brand not in ("", "Unknown") and all(can_use_compat(copy.version, contents, card) for copy in copies)
    if at_all and forward and contents.compat_branches and contents.compat_branches[0] < driver_order(at_all)[0]:
        at_all = str(contents.compat_branches[0])
    return native, at_all


def highest_driver(drivers: Sequence[str | None]) -> str | None:
    return None if None in drivers else max(filter(None, drivers), key=driver_order)
