"""What stands between a copy of CUDA and the card itself, which no driver changes."""

from __future__ import annotations

from ..._base.versions import Version, dotted
from .cards import Card
from .contents import PYTORCH, Contents, Copy
from .judgement import HOW_TO_BE_EXACT, Judgement, Verdict
from .kernels import judge_kernels
from .suitable import first_cuda_of_generation, pytorch_cure
from .tables import FIRST_CUDA, LAST_CUDA, LAST_RELEASES, PYTORCH_BUILDS, USUAL_CAPABILITIES


def newest_possible(cuda: Version) -> Version:
    """A bare major may be any of its releases, so what holds for the last holds for it."""
    return cuda if len(cuda) > 1 else LAST_RELEASES.get(cuda[0], (*cuda, 99))


def judge_fit(title: str, copy: Copy, contents: Contents, card: Card, ceiling: Version = ()) -> Judgement | None:
    """Ask the copy's own kernels where they were read, and else the tables."""
    if not card.capability:
        return None
    capability = f"compute capability {dotted(card.capability)}"
    last = LAST_CUDA.get(card.capability)
    if last and copy.version > last:
        cure = _cure(copy, card, f"for CUDA {dotted(min(last, card.ceiling or last))} or older")
        return Judgement(Verdict.INCOMPATIBLE, f"{title} has dropped cards of {capability}.", cure, copy.file)
    if copy.kernels:
        cure = _cure(copy, card, f"that was compiled for sm_{card.capability[0]}{card.capability[-1]}")
        return judge_kernels(copy.kernels, card.capability, ceiling, cure)
    if not copy.version:
        return None
    if card.capability not in FIRST_CUDA:
        return Judgement(Verdict.UNKNOWN, f"{title} cannot be judged: the tables lack {capability}.")
    predates = newest_possible(copy.version) < first_cuda_of_generation(card.capability)
    if copy.framework == PYTORCH:
        return _judge_pytorch(title, copy, card, predates)
    lowest, highest = USUAL_CAPABILITIES
    if (
        copy.framework
        and copy.steps
        and not contents.files_read
        and (predates or not lowest <= card.capability <= highest)
    ):
        return _unseen_kernels(title, card)
    if predates:
        reason = f"{title} predates cards of {capability}, so only code that ships PTX runs, after a slow first start."
        cure = _cure(copy, card, f"for CUDA {dotted(FIRST_CUDA[card.capability])} or newer")
        return Judgement(Verdict.PTX_ONLY, reason, cure, copy.file)
    return None


def _cure(copy: Copy, card: Card, build: str) -> str:
    return pytorch_cure(card) if copy.framework == PYTORCH else f"Use a build {build}; no driver helps."


def _unseen_kernels(title: str, card: Card) -> Judgement:
    reason = f"{title} build may or may not have kernels for compute capability {dotted(card.capability)}."
    return Judgement(Verdict.UNKNOWN, f"{reason} {HOW_TO_BE_EXACT}")


def _judge_pytorch(title: str, copy: Copy, card: Card, predates: bool) -> Judgement | None:
    builds = [build for build in PYTORCH_BUILDS if build.cuda == copy.version]
    floors = {
        each.lowest_capability for each in builds if not copy.release or each.first <= copy.release[:2] <= each.last
    }
    if not predates and card.capability >= max(floors, default=(7, 5)):
        return None
    # The table is of PyTorch's own wheels. Conda's builds may carry more kernels, or PTX.
    if copy.source != "pip" or not (predates or card.capability < min(floors, default=())):
        return _unseen_kernels(title, card)
    reason = f"{title} build has no kernels for compute capability {dotted(card.capability)}."
    return Judgement(Verdict.INCOMPATIBLE, reason, pytorch_cure(card), copy.file)
