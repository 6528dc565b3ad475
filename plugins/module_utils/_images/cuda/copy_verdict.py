"""Whether one copy of CUDA works on one card."""

from __future__ import annotations

from dataclasses import replace

from ..._base.versions import Version, dotted, leading_version
from .cards import Card
from .contents import PYTORCH, Contents, Copy
from .hardware_fit import judge_fit, newest_possible
from .judgement import HOW_TO_BE_EXACT, Judgement, Verdict, severity
from .suitable import pytorch_cure, suitable_pytorch
from .tables import CONSUMER_BRANDS, LAST_DRIVER_BRANCH, MINOR_VERSION_DRIVERS, NATIVE_DRIVERS


def judge_copy(copy: Copy, contents: Contents, card: Card) -> Judgement:
    title = copy.title[0].upper() + copy.title[1:] if copy.title.startswith("the ") else copy.title
    if copy.version:
        by_driver = replace(_judge_driver(title, copy, contents, card), file=copy.file)
    else:
        reason = f"{title} is of a version that the image does not show ({copy.evidence})."
        by_driver = Judgement(Verdict.UNKNOWN, reason if contents.files_read else f"{reason} {HOW_TO_BE_EXACT}")
    ceiling = contents.compat if by_driver.verdict is Verdict.FORWARD_COMPAT else card.ceiling
    by_card = judge_fit(title, copy, contents, card, ceiling)
    if by_card is None:
        return by_driver
    if by_card.verdict is Verdict.NATIVE:
        return replace(by_driver, reason=f"{by_driver.reason} {by_card.reason}")
    return max(by_card, by_driver, key=severity)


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


def _judge_driver(title: str, copy: Copy, contents: Contents, card: Card) -> Judgement:
    cuda = copy.version
    if not card.ceiling:
        problem = (
            f"the tables lack driver {card.driver}; give its ceiling too, which nvidia-smi prints as CUDA Version"
            if card.driver
            else "the card has no working driver; repair it, or ask about a driver by its version"
        )
        return Judgement(Verdict.UNKNOWN, f"{title} cannot be judged: {problem}.")
    last = LAST_DRIVER_BRANCH.get(card.capability)
    if last and card.driver_number[:1] > (last,) and not card.wsl:
        reason = f"Driver {card.driver} does not drive cards of compute capability {dotted(card.capability)}."
        return Judgement(Verdict.INCOMPATIBLE, reason, f"Stay on branch {last}.")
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
    cure = f"Use a build for CUDA {dotted(card.ceiling)} or older, or install driver {needed} or newer."
    if copy.framework == PYTORCH and suitable_pytorch([card]):
        cure = f"{pytorch_cure(card)} Or install driver {needed} or newer."
    return _judge_forward(f"{title} is above {ceiling}", cuda, cure, contents, card)


def _judge_forward(above: str, cuda: Version, cure: str, contents: Contents, card: Card) -> Judgement:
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
