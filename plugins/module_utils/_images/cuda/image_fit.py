"""What an image as a whole, rather than one of its copies of CUDA, makes of a card."""

from __future__ import annotations

from collections.abc import Iterator

from ..._base.versions import dotted
from .cards import Card
from .contents import Contents, RocmBuild
from .judgement import HOW_TO_BE_EXACT, Judgement, Verdict
from .tables import CONSUMER_BRANDS


def judge_architecture(contents: Contents, card: Card) -> Judgement | None:
    if not card.architecture or contents.architecture in ("", "unknown", card.architecture):
        return None
    reason = f"The image is built for {contents.architecture} processors, and the host's is {card.architecture}."
    if card.architecture in contents.other_architectures:
        return Judgement(
            Verdict.UNKNOWN, f"{reason} The host would pull another: ask again with platform linux/{card.architecture}."
        )
    return Judgement(Verdict.INCOMPATIBLE, reason, f"Build it with --platform linux/{card.architecture}.")


def judge_unseen(contents: Contents) -> Judgement | None:
    if not contents.unseen:
        return None
    more = f"; and {len(contents.unseen) - 3} more" if contents.unseen[3:] else ""
    reason = f"The history does not show all that the image runs: {'; '.join(contents.unseen[:3])}{more}."
    return Judgement(Verdict.UNKNOWN, f"{reason} {HOW_TO_BE_EXACT}")


def judge_idle(contents: Contents) -> Iterator[Judgement]:
    """A CPU build beside a framework that uses the card is ordinary, and gets no say."""
    alone = not contents.in_use()
    for idle in contents.idle:
        if alone or idle.meant_for_gpu:
            yield Judgement(Verdict.GPU_UNUSED, idle.reason, idle.cure, idle.file)
    for build in contents.rocm if alone else ():
        reason = f"{build.framework} is built for ROCm, and cannot use an NVIDIA card."
        yield Judgement(Verdict.GPU_UNUSED, reason, "Install its CUDA build.", build.file)


def judge_own_driver(contents: Contents, card: Card) -> Iterator[Judgement]:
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


def judge_nothing_found(contents: Contents) -> Judgement:
    if contents.files_read:
        reason = "The image holds no CUDA, and no framework or program with GPU code."
        return Judgement(Verdict.GPU_UNUSED, reason, "Install a CUDA build of your framework.")
    return Judgement(Verdict.UNKNOWN, f"The image's history shows no CUDA. {HOW_TO_BE_EXACT}")


def judge_amd(contents: Contents, card: Card) -> list[Judgement]:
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
