"""Whether an image works on a set of cards. Each program in use is weighed alone, and the worst one decides."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..._base.text import excerpt
from ..._base.versions import dotted
from .cards import HostCard, driver_ceiling
from .contents import CUDA, CUDNN, PROGRAM, Contents, Copy, RocmBuild, without_variant
from .fit import (
    HOW_TO_BE_EXACT,
    Judgement,
    Verdict,
    can_use_compat,
    driver_order,
    judge_copy,
    judge_kernels,
    severity,
)
from .requirement import Outcome, evaluate_all
from .tables import (
    CONSUMER_BRANDS,
    CUDNN_FLOOR_CAPABILITY,
    CUDNN_FLOOR_RELEASE,
    FIRST_CUDA,
    MINOR_VERSION_DRIVERS,
    NATIVE_DRIVERS,
)

_MAX_EXTENSIONS_NAMED = 5
_MAX_BRANCHES = 12


@dataclass(frozen=True)
class Assessment:
    """The answer for one card. The first of `judgements` decides; `caveats` are risks that do not."""

    card: HostCard
    requirement: Outcome
    verdict: Verdict
    by_copy: tuple[tuple[Copy, Verdict], ...]
    judgements: tuple[Judgement, ...]
    caveats: tuple[str, ...]
    reasons: tuple[str, ...]


def _judge_architecture(contents: Contents, card: HostCard) -> Judgement | None:
    if not card.architecture or contents.architecture in ("", "unknown", card.architecture):
        return None
    reason = f"The image is built for {contents.architecture} processors, and the host's is {card.architecture}."
    if card.architecture in contents.other_architectures:
        return Judgement(
            Verdict.UNKNOWN, f"{reason} The host would pull another: ask again with platform linux/{card.architecture}."
        )
    return Judgement(Verdict.INCOMPATIBLE, reason, f"Build it with --platform linux/{card.architecture}.")


def _judge_unseen(contents: Contents) -> Judgement | None:
    if not contents.unseen:
        return None
    more = f"; and {len(contents.unseen) - 3} more" if contents.unseen[3:] else ""
    reason = f"The history does not show all that the image runs: {'; '.join(contents.unseen[:3])}{more}."
    return Judgement(Verdict.UNKNOWN, f"{reason} {HOW_TO_BE_EXACT}")


def _judge_idle(contents: Contents) -> Iterator[Judgement]:
    """A CPU build beside a framework that uses the card is ordinary, and gets no say."""
    alone = not contents.in_use()
    for idle in contents.idle:
        if alone or idle.meant_for_gpu:
            yield Judgement(Verdict.GPU_UNUSED, idle.reason, idle.cure, idle.file)
    for build in contents.rocm if alone else ():
        reason = f"{build.framework} is built for ROCm, and cannot use an NVIDIA card."
        yield Judgement(Verdict.GPU_UNUSED, reason, "Install its CUDA build.", build.file)


def _judge_cudnn(contents: Contents, card: HostCard) -> Iterator[Judgement]:
    """A program is no better off than the cuDNN that it loads."""
    for copy in contents.live(CUDNN) if card.capability else ():
        loads = f"{' and '.join(copy.loaded_by)} would load {copy.title}"
        if copy.loaded_by and (dropped := _dropped_by_cudnn(copy, card)):
            yield replace(dropped, reason=f"{dropped.reason[:-1]}, which {' and '.join(copy.loaded_by)} would load.")
        elif copy.loaded_by and copy.kernels:
            fit = judge_kernels(copy.kernels, card.capability, card.ceiling, "Install a cuDNN that serves this card.")
            if fit.verdict is not Verdict.NATIVE:
                yield replace(fit, reason=f"{loads}. {fit.reason}")


def _dropped_by_cudnn(copy: Copy, card: HostCard) -> Judgement | None:
    if copy.version < CUDNN_FLOOR_RELEASE or not () < card.capability < CUDNN_FLOOR_CAPABILITY:
        return None
    reason = f"Cards of compute capability {dotted(card.capability)} cannot use {copy.title}."
    floor = "".join(map(str, CUDNN_FLOOR_CAPABILITY))
    cure = f"It has no kernels below sm_{floor}: use a cuDNN older than {dotted(CUDNN_FLOOR_RELEASE)}."
    return Judgement(Verdict.INCOMPATIBLE, reason, cure, copy.file)


def _judge_own_driver(contents: Contents, card: HostCard) -> Iterator[Judgement]:
    own = contents.own_driver
    if own is None or not contents.in_use():
        return
    if not own.release:
        library = "CUDA's stub of libcuda before the host's driver (error 34)"
    elif card.ceiling > own.release:
        library = f"the libcuda of cuda-compat {dotted(own.release)} before the host's newer driver (error 803)"
    elif () < card.ceiling < own.release and card.brand in CONSUMER_BRANDS:
        library = (
            f"the libcuda of cuda-compat {dotted(own.release)}, which fails on {card.brand} cards (error 804), first"
        )
    else:
        return
    if contents.files_read:
        file = own.named_by if own.named_by.startswith("/") else ""
        yield Judgement(Verdict.INCOMPATIBLE, f"{own.named_by} puts {library}.", "Take that folder out of it.", file)
    else:
        yield Judgement(Verdict.UNKNOWN, f"It seems that {own.named_by} puts {library}. {HOW_TO_BE_EXACT}")


def _judge_nothing_found(contents: Contents) -> Judgement:
    if contents.files_read:
        reason = "The image holds no CUDA, and no framework or program with GPU code."
        return Judgement(Verdict.GPU_UNUSED, reason, "Install a CUDA build of your framework.")
    return Judgement(Verdict.UNKNOWN, f"The image's history shows no CUDA. {HOW_TO_BE_EXACT}")


def _judge_amd(contents: Contents, card: HostCard) -> list[Judgement]:
    if contents.rocm:
        return [_judge_rocm(build, contents, card.target) for build in contents.rocm]
    if contents.in_use() or contents.idle:
        reason = "The image is built for CUDA or for the CPU, and cannot use an AMD card."
        return [Judgement(Verdict.GPU_UNUSED, reason, "Install a ROCm build of your framework.")]
    return [Judgement(Verdict.UNKNOWN, "Only PyTorch is judged for AMD cards, and the image shows none.")]


def _judge_rocm(build: RocmBuild, contents: Contents, target: str) -> Judgement:
    if not build.targets:
        reason = f"The image does not show which AMD cards {build.framework}'s ROCm build is for."
        return Judgement(Verdict.UNKNOWN, reason if contents.files_read else f"{reason} {HOW_TO_BE_EXACT}")
    if target in build.targets:
        return Judgement(Verdict.NATIVE, f"{build.file} has machine code for {target}.", file=build.file)
    reason = f"{build.file} has no kernels for {target}, only for {', '.join(build.targets[:20])}."
    return Judgement(Verdict.INCOMPATIBLE, reason, f"Use a build that was compiled for {target}.", build.file)


def cards_that_count(contents: Contents, cards: Sequence[HostCard]) -> list[HostCard]:
    """Of a host with cards of both makers, take those that the image is built for."""
    for_amd = bool(contents.rocm) and not contents.in_use()
    return [card for card in cards if bool(card.target) == for_amd] or list(cards)


def assess(contents: Contents, card: HostCard) -> Assessment:
    judged = [] if card.target else [(copy, judge_copy(copy, contents, card)) for copy in contents.live(CUDA)]
    judgements = sorted(_judgements(judged, contents, card), key=severity, reverse=True)
    # What was not seen may replace anything that was, so it outranks even `incompatible`.
    overruling = _judge_architecture(contents, card) or _judge_unseen(contents)
    if overruling:
        seen = judgements if contents.in_use() or contents.idle or contents.rocm else []
        judgements = [overruling, *(replace(each, reason=f"Apart from that: {each.reason}") for each in seen)]
    unchecked = contents.requirements_disabled or card.target
    requirement = Outcome(True) if unchecked else evaluate_all(contents.requirements, card)
    caveats = tuple(_caveats(contents, card, judgements[0].verdict))
    reasons = [
        *(f"{each.reason} {each.cure}".rstrip() for each in judgements),
        *caveats,
        *(() if card.target else _requirement_reasons(contents, card, requirement)),
        *_remarks(contents, card, judgements[0].verdict, judged),
    ]
    return Assessment(
        card=card,
        requirement=requirement,
        verdict=judgements[0].verdict,
        by_copy=tuple((copy, judgement.verdict) for copy, judgement in judged),
        judgements=tuple(judgements),
        caveats=caveats,
        reasons=tuple(dict.fromkeys(reasons)),
    )


def _judgements(judged: Sequence[tuple[Copy, Judgement]], contents: Contents, card: HostCard) -> list[Judgement]:
    if card.target:
        return _judge_amd(contents, card)
    return [
        *(judgement for copy, judgement in judged if not copy.unused and copy.source != PROGRAM),
        *_best_of_variants((copy.file, each) for copy, each in judged if not copy.unused and copy.source == PROGRAM),
        *_judge_cudnn(contents, card),
        *_judge_idle(contents),
        *(Judgement(Verdict.UNKNOWN, doubt) for doubt in contents.doubts),
        *_judge_own_driver(contents, card),
    ] or [_judge_nothing_found(contents)]


def _best_of_variants(judged: Iterable[tuple[str, Judgement]]) -> list[Judgement]:
    variants: dict[str, list[Judgement]] = {}
    for file, judgement in judged:
        variants.setdefault(without_variant(file), []).append(judgement)
    return [min(judgements, key=severity) for judgements in variants.values()]


def worst(assessments: Sequence[Assessment]) -> Assessment:
    return max(assessments, key=lambda each: (each.verdict.severity, each.requirement.satisfied is False))


def refusal_by_nvidia(requirement: Outcome) -> str:
    condition = (requirement.error or "").partition(", please update")[0]
    return f"NVIDIA's own check would refuse the image ({excerpt(condition)})"


def _requirement_reasons(contents: Contents, card: HostCard, requirement: Outcome) -> Iterator[str]:
    if contents.requirements_disabled:
        yield "The image sets NVIDIA_DISABLE_REQUIRE, which turns NVIDIA's own check off."
    elif requirement.satisfied is False:
        yield f"{refusal_by_nvidia(requirement)}. That check does not run for CDI devices."
    elif requirement.satisfied is None:
        yield "NVIDIA's own check depends on the driver's version or its highest CUDA, and one of them is not known."
    elif not card.brand and not evaluate_all(contents.requirements, replace(card, brand="GeForce")).satisfied:
        yield "NVIDIA's own check passes only for some brands, not for GeForce, and the card's brand is not known."


def _caveats(contents: Contents, card: HostCard, verdict: Verdict) -> Iterator[str]:
    if card.brand in CONSUMER_BRANDS and not card.wsl and card.ceiling and contents.compat > card.ceiling:
        yield (
            f"The image's cuda-compat {dotted(contents.compat)} does not work on {card.brand} cards, yet the CDI hook "
            "may load it. If CUDA fails with error 804, remove /usr/local/cuda/compat from the image."
        )
    for copy in contents.live(CUDNN):
        if not copy.loaded_by and (dropped := _dropped_by_cudnn(copy, card)):
            yield f"{dropped.reason} {dropped.cure}"
    if card.capability and verdict.severity < Verdict.GPU_UNUSED.severity:
        judged = ((each.file, judge_kernels(each, card.capability, card.ceiling, "")) for each in contents.extensions)
        failing = [each for each in _best_of_variants(judged) if each.verdict is Verdict.INCOMPATIBLE]
        yield from (f"{each.reason} Whatever calls it fails." for each in failing[:_MAX_EXTENSIONS_NAMED])


def _remarks(
    contents: Contents, card: HostCard, verdict: Verdict, judged: Sequence[tuple[Copy, Judgement]]
) -> Iterator[str]:
    branch = card.driver_number[0] if card.driver else None
    if (
        verdict is Verdict.MINOR_VERSION
        and card.brand
        and branch in contents.compat_branches
        and all(can_use_compat(copy.version, contents, card) for copy in contents.in_use())
        and contents.compat > card.ceiling
    ):
        yield f"Where the CDI hook loads the image's cuda-compat, the ceiling rises to CUDA {dotted(contents.compat)}."
    for copy, judgement in judged:
        if copy.unused and judgement.verdict.severity > verdict.severity:
            yield f"Left out, since {copy.unused}: {judgement.reason}"
    if contents.in_use():
        yield from (idle.reason for idle in contents.idle if not idle.meant_for_gpu)
    if not card.capability and judged:
        yield "The card's compute capability is not known, so only the driver was checked."


def lowest_drivers(contents: Contents, card: HostCard) -> tuple[str | None, str | None]:
    """Return the lowest driver that runs the image natively on this card, and the lowest that runs it at all.

    Each driver of the tables gets the whole verdict, so that these can never disagree with it.
    """
    if card.target or not contents.in_use() or any(copy.version < min(NATIVE_DRIVERS) for copy in contents.in_use()):
        return None, None
    contents = replace(contents, extensions=(), requirements=())
    drivers = {
        **{card.pick(first): (major, 0) for major, first in MINOR_VERSION_DRIVERS.items()},
        **{card.pick(first): cuda for cuda, first in NATIVE_DRIVERS.items()},
    }
    branches = {str(branch): driver_ceiling((branch,)) for branch in contents.compat_branches[:_MAX_BRANCHES]}
    at_all = None
    for driver, ceiling in sorted({**branches, **drivers}.items(), key=lambda pair: driver_order(pair[0])):
        # A driver does not know the cards that came after it.
        if ceiling < FIRST_CUDA.get(card.capability, (0,)):
            continue
        verdict = assess(contents, replace(card, driver=driver, ceiling=ceiling)).verdict
        if driver in drivers and verdict is Verdict.NATIVE:
            return driver, at_all or driver
        if verdict.severity < Verdict.UNKNOWN.severity and (driver in drivers or ceiling[:1] < contents.compat[:1]):
            at_all = at_all or driver
    return None, at_all


def highest_driver(drivers: Sequence[str | None]) -> str | None:
    return None if None in drivers else max(filter(None, drivers), key=driver_order)
