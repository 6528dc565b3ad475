"""Whether one copy of CUDA, with its kernels, works on one card and its driver, and what would work instead."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from ..._base.versions import Version, dotted, leading_version
from .cards import HostCard
from .contents import PYTORCH, Contents, Copy, Kernels
from .tables import (
    CONSUMER_BRANDS,
    FIRST_CUDA,
    LAST_CUDA,
    LAST_DRIVER_BRANCH,
    LAST_RELEASES,
    MINOR_VERSION_DRIVERS,
    NATIVE_DRIVERS,
    OWN_CODE_ONLY,
    PTX_ISA_CUDA,
    PYTORCH_BUILDS,
    USUAL_CAPABILITIES,
    PytorchBuild,
)

HOW_TO_BE_EXACT = (
    "For an exact verdict, have the files read: set read_layers or gpugate_images_read_layers, or run `gpugate image`."
)

_TARGET = re.compile(r"(sm|compute)_([0-9]{1,3})([0-9])([af]?)")
# Libraries keep many fatbins for one card each: cuBLASLt serves 7.5 from 6% of its. Far fewer are strays.
_LEAST_SHARE = 0.05


class Verdict(Enum):
    """From best to worst."""

    NATIVE = "native"
    MINOR_VERSION = "minor_version"
    FORWARD_COMPAT = "forward_compat"
    PTX_ONLY = "ptx_only"
    UNKNOWN = "unknown"
    GPU_UNUSED = "gpu_unused"
    INCOMPATIBLE = "incompatible"

    @property
    def severity(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True)
class Judgement:
    """`reason` is one sentence. `cure` is another, present where somebody should act. `file` is what decided."""

    verdict: Verdict
    reason: str
    cure: str = ""
    file: str = ""


def severity(judgement: Judgement) -> int:
    return judgement.verdict.severity


def cuda_of_isa(isa: Version) -> Version:
    """Return the first CUDA whose driver compiles this PTX. Since 11.0 the two count in step, with few exceptions."""
    return PTX_ISA_CUDA.get(isa) or ((isa[0] + 4, isa[1]) if len(isa) == 2 and isa >= (7, 0) else ())


def _way_to_run(target: str, capability: Version) -> str:
    """Return `sm` for machine code that runs on the card, `compute` for PTX that it can compile, or nothing."""
    match = _TARGET.fullmatch(target)
    if not match:
        return ""
    kind, built_for, suffix = match[1], (int(match[2]), int(match[3])), match[4]
    if suffix == "a" or (kind == "sm" and built_for in OWN_CODE_ONLY):
        return kind if built_for == capability else ""
    any_later_card = kind == "compute" and not suffix
    return kind if built_for <= capability and (any_later_card or built_for[0] == capability[0]) else ""


@functools.lru_cache(maxsize=8192)
def _coverage(kernels: Kernels, capability: Version) -> Counter[str]:
    """Count the fatbins by the best way that each has to run."""
    counts: Counter[str] = Counter()
    for targets, count in kernels.groups:
        counts[max((_way_to_run(target, capability) for target in targets), default="")] += count
    return counts


def _targets_of(kernels: Kernels) -> list[str]:
    return _in_order(target for targets, _count in kernels.groups for target in targets)


def _in_order(targets: Iterable[str]) -> list[str]:
    return sorted(set(targets), key=lambda name: (name[0] == "c", int(re.sub(r"\D", "", name) or 0), name))


def judge_kernels(kernels: Kernels, capability: Version, ceiling: Version, cure: str) -> Judgement:
    """`ceiling` is the newest CUDA whose PTX the driver compiles, if that is known."""
    card, file = f"compute capability {dotted(capability)}", kernels.file
    counts = _coverage(kernels, capability)
    total = sum(counts.values())
    best_served = max(total - _coverage(kernels, other)[""] for other in FIRST_CUDA)
    served = total - counts[""]
    if not served or served < _LEAST_SHARE * best_served:
        built = f"but for {served} of {total} fatbins" if served else f"only for {', '.join(_targets_of(kernels)[:16])}"
        return Judgement(Verdict.INCOMPATIBLE, f"{file} has no kernels for {card}, {built}.", cure, file)
    if counts["sm"] >= _LEAST_SHARE * best_served and counts["sm"] * 2 >= counts["compute"]:
        return Judgement(Verdict.NATIVE, f"{file} has machine code for {card}.", file=file)
    needed = cuda_of_isa(kernels.ptx_isa)
    if () < ceiling < needed:
        reason = (
            f"{file} has only PTX {dotted(kernels.ptx_isa)} for {card}, which takes a driver for CUDA {dotted(needed)} "
            f"to compile, not {dotted(ceiling)} (error 222)."
        )
        return Judgement(Verdict.INCOMPATIBLE, reason, "Install such a driver, or use a build for this card.", file)
    reason = f"{file} has only PTX for {card}. The driver compiles it at the first start, which is slow and can fail."
    return Judgement(Verdict.PTX_ONLY, reason, cure, file)


def _first_cuda_of_generation(capability: Version) -> Version:
    """A kernel runs on later cards of its own generation: one for 8.0 runs on 8.9."""
    return min(cuda for other, cuda in FIRST_CUDA.items() if other[0] == capability[0])


def _compiles_for(cuda: Version, card: HostCard) -> bool:
    if card.capability not in FIRST_CUDA:
        return not card.capability
    return _first_cuda_of_generation(card.capability) <= cuda <= LAST_CUDA.get(card.capability, cuda)


def _driver_runs(cuda: Version, card: HostCard) -> bool:
    return bool(card.ceiling) and (cuda <= card.ceiling or cuda[0] == card.ceiling[0] in MINOR_VERSION_DRIVERS)


def suitable_pytorch(cards: Sequence[HostCard]) -> PytorchBuild | None:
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


def suitable_base(cards: Sequence[HostCard]) -> Version:
    """Return the newest CUDA that every card runs natively, or ()."""
    fits = (
        cuda for cuda in NATIVE_DRIVERS if all(_compiles_for(cuda, card) and cuda <= card.ceiling for card in cards)
    )
    return max(fits, default=()) if cards else ()


def wheel_index(build: PytorchBuild) -> str:
    return f"https://download.pytorch.org/whl/cu{build.cuda[0]}{build.cuda[1]}"


def releases(build: PytorchBuild) -> str:
    return dotted(build.last) if build.first == build.last else f"{dotted(build.first)} to {dotted(build.last)}"


def _pytorch_cure(card: HostCard) -> str:
    build = suitable_pytorch([card])
    if build is None:
        return "No PyTorch wheel in the tables suits this card on this driver: upgrade the driver, or build PyTorch."
    return f"Install PyTorch {releases(build)} with --index-url {wheel_index(build)}."


def _newest_possible(cuda: Version) -> Version:
    """A bare major may be any of its releases, so what holds for the last holds for it."""
    return cuda if len(cuda) > 1 else LAST_RELEASES.get(cuda[0], (*cuda, 99))


def _judge_fit(title: str, copy: Copy, contents: Contents, card: HostCard, ceiling: Version = ()) -> Judgement | None:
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
    predates = _newest_possible(copy.version) < _first_cuda_of_generation(card.capability)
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


def _cure(copy: Copy, card: HostCard, build: str) -> str:
    return _pytorch_cure(card) if copy.framework == PYTORCH else f"Use a build {build}; no driver helps."


def _unseen_kernels(title: str, card: HostCard) -> Judgement:
    reason = f"{title} build may or may not have kernels for compute capability {dotted(card.capability)}."
    return Judgement(Verdict.UNKNOWN, f"{reason} {HOW_TO_BE_EXACT}")


def _judge_pytorch(title: str, copy: Copy, card: HostCard, predates: bool) -> Judgement | None:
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
    return Judgement(Verdict.INCOMPATIBLE, reason, _pytorch_cure(card), copy.file)


def judge_copy(copy: Copy, contents: Contents, card: HostCard) -> Judgement:
    title = copy.title[0].upper() + copy.title[1:] if copy.title.startswith("the ") else copy.title
    if copy.version:
        by_driver = replace(_judge_driver(title, copy, contents, card), file=copy.file)
    else:
        reason = f"{title} is of a version that the image does not show ({copy.evidence})."
        by_driver = Judgement(Verdict.UNKNOWN, reason if contents.files_read else f"{reason} {HOW_TO_BE_EXACT}")
    ceiling = contents.compat if by_driver.verdict is Verdict.FORWARD_COMPAT else card.ceiling
    by_card = _judge_fit(title, copy, contents, card, ceiling)
    if by_card is None:
        return by_driver
    if by_card.verdict is Verdict.NATIVE:
        return replace(by_driver, reason=f"{by_driver.reason} {by_card.reason}")
    return max(by_card, by_driver, key=severity)


def _native_driver(cuda: Version, card: HostCard) -> str | None:
    drivers = NATIVE_DRIVERS.get(_newest_possible(cuda))
    return card.pick(drivers) if drivers else None


def _minor_version_driver(cuda: Version, card: HostCard) -> str | None:
    """Return the lowest driver that runs `cuda` without a cuda-compat package."""
    native = _native_driver(cuda, card)
    family = MINOR_VERSION_DRIVERS.get(cuda[0])
    if not family or not (native or len(cuda) == 1):
        return native
    return min(filter(None, [native, card.pick(family)]), key=driver_order)


def driver_order(driver: str) -> Version:
    return leading_version(driver, 3)


def can_use_compat(cuda: Version, contents: Contents, card: HostCard) -> bool:
    """Say whether the image's cuda-compat could serve this CUDA on this card, given the right driver branch."""
    return contents.compat[:1] >= cuda[:1] and not card.wsl and card.brand not in CONSUMER_BRANDS


def _judge_driver(title: str, copy: Copy, contents: Contents, card: HostCard) -> Judgement:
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
    if _newest_possible(cuda) <= card.ceiling:
        return Judgement(Verdict.NATIVE, f"{title} is within {ceiling}.")
    needed = _minor_version_driver(cuda, card)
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
        cure = f"{_pytorch_cure(card)} Or install driver {needed} or newer."
    return _judge_forward(f"{title} is above {ceiling}", cuda, cure, contents, card)


def _judge_forward(above: str, cuda: Version, cure: str, contents: Contents, card: HostCard) -> Judgement:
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
