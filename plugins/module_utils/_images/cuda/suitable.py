"""Which PyTorch wheels, and which base image, would run on every one of some cards."""

from __future__ import annotations

from collections.abc import Sequence

from ..._base.versions import Version, dotted
from .cards import Card
from .tables import FIRST_CUDA, LAST_CUDA, MINOR_VERSION_DRIVERS, NATIVE_DRIVERS, PYTORCH_BUILDS, PytorchBuild


def first_cuda_of_generation(capability: Version) -> Version:
    """A kernel runs on later cards of its own generation: one for 8.0 runs on 8.9."""
    return min(cuda for other, cuda in FIRST_CUDA.items() if other[0] == capability[0])


def _compiles_for(cuda: Version, card: Card) -> bool:
    if card.capability not in FIRST_CUDA:
        return not card.capability
    return first_cuda_of_generation(card.capability) <= cuda <= LAST_CUDA.get(card.capability, cuda)


def _driver_runs(cuda: Version, card: Card) -> bool:
    return bool(card.ceiling) and (cuda <= card.ceiling or cuda[0] == card.ceiling[0] in MINOR_VERSION_DRIVERS)


def suitable_pytorch(cards: Sequence[Card]) -> PytorchBuild | None:
    """Of the builds within two releases of the newest, prefer one that needs no minor-version compatibility."""
    builds = [
        build
        for build in PYTORCH_BUILDS
        if cards
        and all(_compiles_for(build.cuda, card) and _driver_runs(build.cuda, card) for card in cards)
        and not any(() < card.capability < build.lowest_capability for card in cards)
    ]
    if not builds:
        return None
    major, minor = max(build.last for build in builds)
    recent = (build for build in builds if build.last >= (major, minor - 2))
    return max(recent, key=lambda build: (all(build.cuda <= card.ceiling for card in cards), build.last, build.cuda))


def suitable_base(cards: Sequence[Card]) -> Version:
    """Return the newest CUDA that every card runs natively, or ()."""
    fits = (
        cuda for cuda in NATIVE_DRIVERS if all(_compiles_for(cuda, card) and cuda <= card.ceiling for card in cards)
    )
    return max(fits, default=()) if cards else ()


def wheel_index(build: PytorchBuild) -> str:
    return f"https://download.pytorch.org/whl/cu{build.cuda[0]}{build.cuda[1]}"


def releases(build: PytorchBuild) -> str:
    return dotted(build.last) if build.first == build.last else f"{dotted(build.first)} to {dotted(build.last)}"


def pytorch_cure(card: Card) -> str:
    build = suitable_pytorch([card])
    if build is None:
        return "No PyTorch wheel in the tables suits this card on this driver: upgrade the driver, or build PyTorch."
    return f"Install PyTorch {releases(build)} with --index-url {wheel_index(build)}."
