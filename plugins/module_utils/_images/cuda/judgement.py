"""The verdicts, and one of them with its grounds."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

HOW_TO_BE_EXACT = (
    "For an exact verdict, have the files read: set read_layers or gpugate_images_read_layers, or run `gpugate image`."
)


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
