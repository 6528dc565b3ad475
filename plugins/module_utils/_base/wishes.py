"""How a container asks for the pool's cards: by the name KIND=any[:N], and by labels.

The engine resolves a CDI name at each start. So the gate gives each such container a name of its own, which only
a claim makes resolve, to whichever cards that claim has. That name holds all that was asked for, so that no image's
labels can change it.
"""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .errors import GpugateError, GrammarError
from .text import excerpt, read_boolean, read_size, size_text
from .times import read_duration

QUEUE_LABEL = "gpugate.queue"
TIME_LABEL = "gpugate.time"
MIN_MEMORY_LABEL = "gpugate.min-memory"
MODEL_LABEL = "gpugate.model"
PART_LABEL = "gpugate.part"
PREEMPTIBLE_LABEL = "gpugate.preemptible"
ATTENDED_LABEL = "gpugate.attended"
# The gate sets it on each container and volume.
OWNER_LABEL = "gpugate.owner"
LONGEST_OWNER = 100
# An account that may act for others names the owner in the first. The gate names that account in the second.
FOR_LABEL, BY_LABEL = "gpugate.for", "gpugate.by"

_NAME = re.compile(
    r"([^=]+)=any(?::([0-9]{1,4})(?::([0-9a-f]{16})(:queue)?(:rm)?(?::([0-9]{1,9})s)?(:borrow)?(:attended)?"
    r"(?::min([0-9]{1,9}))?(?::part([0-9]{1,9}))?(?::model-([a-z0-9._]{1,80}))?(?::not-([0-9._]{1,200}))?)?)?"
)
# CUDA's context alone takes about this much.
_LEAST_MIB, _MOST_MIB = 256, 1 << 24


@dataclass(frozen=True)
class Wish:
    kind: str
    count: int = 1
    # What makes the name one container's own.
    token: str = ""
    queues: bool = False
    # It was made with --rm, which the warden sees to. A daemon that starts would remove it from the queue.
    removes: bool = False
    seconds: int | None = None
    preemptible: bool = False
    # It keeps its place only while whoever started it waits for the answer.
    is_attended: bool = False
    min_mib: int = 0
    # Zero for whole cards.
    part_mib: int = 0
    # The words of each model that will do.
    models: tuple[tuple[str, ...], ...] = ()
    # The compute capabilities that its image cannot run on.
    unfit: tuple[str, ...] = ()

    @property
    def as_typed(self) -> str:
        return f"{self.kind}=any" + ("" if self.count == 1 else f":{self.count}")

    @property
    def own_name(self) -> str:
        options = {
            "queue": self.queues,
            "rm": self.removes,
            f"{self.seconds}s": self.seconds,
            "borrow": self.preemptible,
            "attended": self.is_attended,
            f"min{self.min_mib}": self.min_mib,
            f"part{self.part_mib}": self.part_mib,
            f"model-{'_'.join(map('.'.join, self.models))}": self.models,
            f"not-{'_'.join(self.unfit)}": self.unfit,
        }
        return ":".join([f"{self.kind}=any", str(self.count), self.token, *filter(options.get, options)])

    @functools.cached_property
    def sort(self) -> str:
        """It is the same for all wishes that the same cards would meet."""
        return replace(self, token="", queues=False, removes=False, is_attended=False, seconds=None).own_name

    def describe_needs(self) -> str:
        """Complete "a card ..."."""
        needs = {
            f"of at least {size_text(max(self.min_mib, self.part_mib) << 20)}": self.min_mib or self.part_mib,
            f"of the model {' or '.join(' '.join(words).upper() for words in self.models)}": self.models,
            "that its image runs on": self.unfit,
        }
        return " and ".join(filter(needs.get, needs))


def wish_of(name: str) -> Wish | None:
    if not (found := _NAME.fullmatch(name)):
        return None
    kind, count, token, queues, removes, seconds, borrows, attended, least, part, models, unfit = found.groups("")
    return Wish(
        kind=kind,
        count=int(count or 1),
        token=token,
        queues=bool(queues),
        removes=bool(removes),
        seconds=int(seconds or 0) or None,
        preemptible=bool(borrows),
        is_attended=bool(attended),
        min_mib=int(least or 0),
        part_mib=int(part or 0),
        models=tuple(tuple(model.split(".")) for model in models.split("_") if model),
        unfit=tuple(filter(None, unfit.split("_"))),
    )


def own_wish(names: Iterable[str]) -> Wish | None:
    """Return what a stored container, which has these device names, wants of the pool."""
    return next((wish for wish in map(wish_of, names) if wish and wish.token), None)


def as_typed(name: str) -> str:
    wish = own_wish([name])
    return wish.as_typed if wish else name


def _flag(text: str) -> bool:
    """A label with no value is a flag."""
    return read_boolean(text.strip() or "true")


def _mebibytes(text: str) -> int:
    if not _LEAST_MIB <= (size := read_size(text) >> 20) <= _MOST_MIB:
        raise GrammarError(f"is not between {_LEAST_MIB}M and {size_text(_MOST_MIB << 20)}. A size needs its unit.")
    return size


def _models(text: str) -> tuple[tuple[str, ...], ...]:
    models = tuple(filter(None, (tuple(re.findall("[a-z0-9]+", each)) for each in re.split("[,|]", text.lower()))))
    if not (models and text.isascii() and len(text) <= 64):
        raise GrammarError("names no model of card in at most 64 plain letters and digits.")
    return models


class Label(NamedTuple):
    # The attribute of a wish that it sets.
    field: str
    read: Callable[[str], Any]
    example: str
    # For the manual's reference.
    meaning: str


LABELS: Mapping[str, Label] = {
    QUEUE_LABEL: Label("queues", _flag, "true", "Wait in the queue if no card is free, instead of being refused."),
    TIME_LABEL: Label(
        "seconds",
        read_duration,
        "4h",
        "Stop the job after this long, if that is sooner than the pool's `max_time`. A short job may start earlier.",
    ),
    MIN_MEMORY_LABEL: Label(
        "min_mib",
        _mebibytes,
        "40G",
        "Take only a card with at least this much memory, going by the size printed on its box.",
    ),
    MODEL_LABEL: Label(
        "models",
        _models,
        "A100",
        "Take only a card with this word in its name. `A100,H100` takes either, and `A10` does not match an A100.",
    ),
    PART_LABEL: Label(
        "part_mib",
        _mebibytes,
        "10G",
        "Take this much of one card's memory, and share the card with other such jobs. The pool needs `parts: true`.",
    ),
    PREEMPTIBLE_LABEL: Label(
        "preemptible",
        _flag,
        "true",
        "Use any idle card, and go back into the queue when somebody else wants it. It implies `gpugate.queue`.",
    ),
    ATTENDED_LABEL: Label(
        "is_attended",
        _flag,
        "true",
        "Wait in the queue only for as long as your command waits. `docker run -d` and `docker start` then return when "
        "the job starts. It cannot be preemptible or have a restart policy.",
    ),
}


def require_known_labels(labels: Iterable[str]) -> None:
    """A misspelt label would be passed over in silence, and its job get the wrong card."""
    for label in labels:
        if label.strip().lower().startswith("gpugate.") and label not in (*LABELS, OWNER_LABEL, FOR_LABEL, BY_LABEL):
            close = difflib.get_close_matches(label[:40].strip().lower(), [*LABELS, FOR_LABEL], 1, 0.8)
            cure = f"Write {close[0]}." if close else f"There are: {', '.join(LABELS)}."
            raise GpugateError(f"there is no label {excerpt(label, 40)}. {cure}")


def with_labels(wish: Wish, labels: Mapping[str, object]) -> Wish:
    read = {}
    for label in (label for label in LABELS if label in labels):
        name, reader, example, _meaning = LABELS[label]
        try:
            read[name] = reader(str(labels[label]))
        except GrammarError as error:
            raise GpugateError(f"the label {label} {error} Write --label {label}={example}.") from None
    wish = replace(wish, **read)
    if wish.part_mib and wish.count != 1:
        raise GpugateError(f"the label {PART_LABEL} is for part of one card. Ask for {wish.kind}=any, or leave it out.")
    if wish.is_attended and wish.preemptible:
        raise GpugateError(f"a preemptible container queues again with nobody waiting. Leave {ATTENDED_LABEL} out.")
    # A borrower queues again whenever it has to give its cards up.
    return replace(wish, queues=wish.queues or wish.preemptible or wish.is_attended)
