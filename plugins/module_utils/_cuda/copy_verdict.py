"""Whether one copy of CUDA works on one card."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from .._common.versions import Version, dotted, leading_version
from .cards import Card
from .contents import PYTORCH, Contents, Copy
from .tables import (
    CONSUMER_BRANDS,
    FIRST_CUDA,
    LAST_CUDA,
    LAST_RELEASES,
    MINOR_VERSION_DRIVERS,
    NATIVE_DRIVERS,
    PYTORCH_LOWEST_CAPABILITY,
)


class Verdict(Enum):
    """From best to worst."""

    NATIVE = "native"
    MINOR_VERSION = "minor_version"
    FORWARD_COMPAT = "forward_compat"
    UNKNOWN = "unknown"
    INCOMPATIBLE = "incompatible"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True)
class Judgement:
    """`reason` is one sentence. `cure` is another, present where somebody should act."""

    verdict: Verdict
    reason: str
    cure: str = ""


def judge_copy(copy: Copy, contents: Contents, card: Card) -> Judgement:
    title = copy.title[0].upper() + copy.title[1:] if copy.title.startswith("the ") else copy.title
    if not copy.version:
        return Judgement(Verdict.UNKNOWN, f"{title} is of a version that the image does not show ({copy.evidence}).")
    by_driver = _judge_driver(title, copy.version, contents, card)
    by_card = judge_capability(title, copy, card)
    return by_card if by_card and by_card.verdict.severity >= by_driver.verdict.severity else by_driver


def newest_possible(cuda: Version) -> Version:
    """A bare major may be any of its releases, so what holds for the last holds for it."""
    return cuda if len(cuda) > 1 else LAST_RELEASES.get(cuda[0], (*cuda, 99))


def native_driver(cuda: Version, card: Card) -> str | None:
    drivers = NATIVE_DRIVERS.get(newest_possible(cuda))
    return card.pick(drivers) if drivers else None


def minor_version_driver(cuda: Version, card: Card) -> str | None:
    """Return the lowest driver that runs `cuda` without a cuda-compat package."""
    native = native_driver(cuda, card)
    family = MINOR_VERSION_DRIVERS.get(cuda[0])
    if not family or not (native or len(cuda) == 1):
        return native
    return min(filter(None, [native, card.pick(family)]), key=driver_order)


def driver_order(driver: str) -> Version:
    return leading_version(driver, 3)


def can_use_compat(cuda: Version, contents: Contents, card: Card) -> bool:
    """Say whether the image's cuda-compat could serve this CUDA on this card, given the right driver branch."""
    return contents.compat[:1] >= cuda[:1] and not card.wsl and card.brand not in CONSUMER_BRANDS


def _judge_driver(title: str, cuda: Version, contents: Contents, card: Card) -> Judgement:
    if not card.ceiling:
        problem = (
            f"the tables lack driver {card.driver}; give its ceiling too, which nvidia-smi prints as CUDA Version"
            if card.driver
            else "the card has no working driver; repair it, or ask about a driver by its version"
        )
        return Judgement(Verdict.UNKNOWN, f"{title} cannot be judged: {problem}.")
    ceiling = f"the ceiling of {f'driver {card.driver}' if card.driver else 'the driver'} (CUDA {dotted(card.ceiling)})"
    if newest_possible(cuda) <= card.ceiling:
        return Judgement(Verdict.NATIVE, f"{title} is within {ceiling}.")
    needed = minor_version_driver(cuda, card)
    if needed is None:
        return Judgement(Verdict.UNKNOWN, f"{title} is above {ceiling}, and the tables lack that release.")
    driver = card.driver_number
    same_major = cuda[0] == card.ceiling[0] and cuda[0] in MINOR_VERSION_DRIVERS
    if same_major and driver >= driver_order(needed)[: len(driver)]:
        return Judgement(
            Verdict.MINOR_VERSION,
            f"{title} {'is' if len(cuda) > 1 else 'may be'} above {ceiling} and runs by minor-version compatibility: "
            "newer PTX fails (error 222), and so do newer driver features (error 36).",
        )
    return _judge_forward(f"{title} is above {ceiling}", cuda, needed, contents, card)


def _judge_forward(above: str, cuda: Version, needed: str, contents: Contents, card: Card) -> Judgement:
    cure = f"Use a build for CUDA {dotted(card.ceiling)} or older, or install driver {needed} or newer."
    if contents.compat[:1] < cuda[:1]:
        return Judgement(Verdict.INCOMPATIBLE, f"{above}, too far for minor-version compatibility.", cure)
    if not can_use_compat(cuda, contents, card):
        where = "under WSL" if card.wsl else f"on {card.brand} cards"
        return Judgement(Verdict.INCOMPATIBLE, f"{above}, and forward compatibility does not work {where}.", cure)
    package = f"the image's cuda-compat {dotted(contents.compat)}"
    if not contents.compat_branches or not card.driver:
        return Judgement(Verdict.UNKNOWN, f"{above}, and nothing shows whether {package} takes this driver.", cure)
    if card.driver_number[0] not in contents.compat_branches:
        branches = ", ".join(map(str, contents.compat_branches[:12]))
        return Judgement(Verdict.INCOMPATIBLE, f"{above}, and {package} takes only branches {branches}.", cure)
    if card.brand in ("", "Unknown"):
        reason = f"{above}; {package} would run it on a data-centre card, but the card's brand is not known."
        return Judgement(Verdict.UNKNOWN, reason)
    return Judgement(
        Verdict.FORWARD_COMPAT,
        f"{above} and runs through {package}, which the enable-cuda-compat hook of the CDI spec must load.",
    )


def judge_capability(title: str, copy: Copy, card: Card) -> Judgement | None:
    """Return what stands between this CUDA and the card itself, which no driver changes."""
    if not card.capability:
        return None
    capability = f"compute capability {dotted(card.capability)}"
    first = FIRST_CUDA.get(card.capability)
    if first is None:
        return Judgement(Verdict.UNKNOWN, f"{title} cannot be judged: the tables lack {capability}.")
    last = LAST_CUDA.get(card.capability)
    if last and copy.version > last:
        cure = f"Use a build for CUDA {dotted(min(last, card.ceiling or last))} or older; no driver helps."
        return Judgement(Verdict.INCOMPATIBLE, f"{title} has dropped cards of {capability}.", cure)
    if copy.framework == PYTORCH and card.capability < PYTORCH_LOWEST_CAPABILITY.get(copy.version, ()):
        cure = "Use a PyTorch build for an older CUDA; no driver helps."
        return Judgement(Verdict.INCOMPATIBLE, f"{title} build has no kernels for {capability}.", cure)
    # A kernel runs on later cards of its own generation: one for 8.0 runs on 8.9.
    generation = min(cuda for other, cuda in FIRST_CUDA.items() if other[0] == card.capability[0])
    if newest_possible(copy.version) >= generation:
        return None
    cure = f"Use a build for CUDA {dotted(first)} or newer; no driver helps."
    if copy.framework == PYTORCH:
        return Judgement(Verdict.INCOMPATIBLE, f"{title} build has no kernels for {capability}.", cure)
    reason = f"{title} predates cards of {capability}, so only code that ships PTX runs, after a slow first start."
    return Judgement(Verdict.UNKNOWN, reason, cure)
