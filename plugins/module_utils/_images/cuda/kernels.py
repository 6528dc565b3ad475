"""Whether the GPU code in one file runs on one card."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from ..._base.versions import Version, dotted
from .contents import Kernels
from .judgement import Judgement, Verdict
from .tables import FIRST_CUDA, OWN_CODE_ONLY, PTX_ISA_CUDA

_TARGET = re.compile(r"(sm|compute)_([0-9]{1,3})([0-9])([af]?)")
# Libraries keep many fatbins for one card each: cuBLASLt serves 7.5 from 6% of its. Far fewer are strays.
_LEAST_SHARE = 0.05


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


def _coverage(kernels: Kernels, capability: Version) -> Counter[str]:
    """Count the fatbins by the best way that each has to run."""
    counts: Counter[str] = Counter()
    for targets, count in kernels.groups:
        counts[max((_way_to_run(target, capability) for target in targets), default="")] += count
    return counts


def targets_of(kernels: Kernels) -> list[str]:
    return in_order(target for targets, _count in kernels.groups for target in targets)


def in_order(targets: Iterable[str]) -> list[str]:
    return sorted(set(targets), key=lambda name: (name[0] == "c", int(re.sub(r"\D", "", name) or 0), name))


def judge_kernels(kernels: Kernels, capability: Version, ceiling: Version, cure: str) -> Judgement:
    """`ceiling` is the newest CUDA whose PTX the driver compiles, if that is known."""
    card, file = f"compute capability {dotted(capability)}", kernels.file
    counts = _coverage(kernels, capability)
    total = sum(counts.values())
    best_served = max(total - _coverage(kernels, other)[""] for other in FIRST_CUDA)
    served = total - counts[""]
    if not served or served < _LEAST_SHARE * best_served:
        built = f"but for {served} of {total} fatbins" if served else f"only for {', '.join(targets_of(kernels)[:16])}"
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
