"""CDI device names, `vendor/class=device`, and the name KIND=any[:N] with its labels, which asks the pool.

The engine resolves a CDI name at each start. So the gate gives each such container a name of its own, which only
a claim makes resolve, to whichever cards that claim has.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from .errors import GpugateError, GrammarError
from .text import read_boolean
from .times import read_duration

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


QUEUE_LABEL = "gpugate.queue"
TIME_LABEL = "gpugate.time"

_NAME = re.compile(r"([^=]+)=any(?::([0-9]{1,4})(?::([0-9a-f]{16})(:queue)?(:rm)?(?::([0-9]{1,9})s)?)?)?")


@dataclass(frozen=True)
class Wish:
    kind: str
    count: int = 1
    # What makes the name one container's own. The name holds the rest too, so that no image's labels can change it.
    token: str = ""
    queues: bool = False
    # It was made with --rm, which the warden sees to. A daemon that starts would remove it from the queue.
    removes: bool = False
    seconds: int | None = None

    @property
    def as_typed(self) -> str:
        return f"{self.kind}=any" + ("" if self.count == 1 else f":{self.count}")

    @property
    def own_name(self) -> str:
        options = (":queue" * self.queues, ":rm" * self.removes, f":{self.seconds}s" if self.seconds else "")
        return f"{self.kind}=any:{self.count}:{self.token}{''.join(options)}"


def wish_of(name: str) -> Wish | None:
    if not (found := _NAME.fullmatch(name)):
        return None
    kind, count, token, queues, removes, seconds = found.groups("")
    return Wish(kind, int(count or 1), token, bool(queues), bool(removes), int(seconds or 0) or None)


def own_wish(names: Iterable[str]) -> Wish | None:
    """Return what a stored container, which has these device names, wants of the pool."""
    return next((wish for wish in map(wish_of, names) if wish and wish.token), None)


def as_typed(name: str) -> str:
    wish = own_wish([name])
    return wish.as_typed if wish else name


def kind_of(name: str) -> str:
    return name.partition("=")[0]


def with_labels(wish: Wish, labels: Mapping[str, object]) -> Wish:
    try:
        # A label with no value is a flag.
        queues = read_boolean(str(labels.get(QUEUE_LABEL, "false")).strip() or "true")
    except GrammarError as error:
        raise GpugateError(f"the label {QUEUE_LABEL} {error} Write --label {QUEUE_LABEL}=true.") from None
    try:
        seconds = read_duration(str(labels[TIME_LABEL])) if TIME_LABEL in labels else None
    except GrammarError as error:
        raise GpugateError(f"the label {TIME_LABEL} {error}") from None
    return replace(wish, queues=queues, seconds=seconds)
