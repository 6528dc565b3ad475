"""CDI device names: `vendor/class=device`."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

NVIDIA_KIND = "nvidia.com/gpu"

_WORD = r"[A-Za-z](?:[A-Za-z0-9_.-]*[A-Za-z0-9])?"
_KIND = re.compile(f"{_WORD}/{_WORD}")
_DEVICE = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.:-]*[A-Za-z0-9])?")


def is_valid_kind(text: str) -> bool:
    return _KIND.fullmatch(text) is not None


def is_valid_device(text: str) -> bool:
    return _DEVICE.fullmatch(text) is not None


def is_valid_name(text: str) -> bool:
    kind, _separator, device = text.partition("=")
    return is_valid_kind(kind) and is_valid_device(device)


def nearest(name: str, names: Iterable[str], count: int = 5) -> list[str]:
    """Return the names most like `name`, best first."""

    def distance(candidate: str) -> tuple[float, str]:
        return -difflib.SequenceMatcher(None, name.lower(), candidate.lower()).ratio(), candidate

    return sorted(names, key=distance)[:count]


def why_not_on_platform(name: str, platform: str) -> str | None:
    """Explain a name that the platform can never define."""
    if platform == "wsl" and name.startswith(f"{NVIDIA_KIND}=") and name != f"{NVIDIA_KIND}=all":
        return f"WSL offers all of its GPUs as one device, so single cards have no name. Use {NVIDIA_KIND}=all."
    return None


def kind_of(name: str) -> str:
    return name.partition("=")[0]
