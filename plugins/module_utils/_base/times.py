"""Moments, which are stored and shown in UTC to the second, and lengths of time as people write them."""

from __future__ import annotations

import re
from datetime import datetime, timezone


def utc_now() -> datetime:
    return datetime.now(timezone.utc)


def format_time(moment: datetime) -> str:
    return moment.astimezone(timezone.utc).isoformat(timespec="seconds").replace("+00:00", "Z")


def read_time(text: str) -> datetime:
    """Read a stored time. Raise ValueError for anything else."""
    moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    if moment.tzinfo is None:
        raise ValueError(f"{text} has no time zone")
    try:
        moment.astimezone(timezone.utc)
    except OverflowError:
        raise ValueError(f"{text} is out of range") from None
    return moment


_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"([0-9]{1,7}(?:\.[0-9]{1,7})?) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *"
_LONGEST_SECONDS = 3650 * _UNITS["d"]

DURATION_ADVICE = "Write it with a unit, like 30m, 4h, 1h30m or 2d."


def read_duration(text: str) -> int | None:
    """Return the seconds, from one to ten years' worth, or None. A bare number could be in any unit."""
    text = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART}){{1,4}}", text):
        return None
    seconds = round(sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_PART, text)))
    return seconds if 1 <= seconds <= _LONGEST_SECONDS else None


def duration_text(seconds: int) -> str:
    parts = []
    for unit, size in _UNITS.items():
        count, seconds = divmod(seconds, size)
        parts += [f"{count}{unit}"] if count else []
    return "".join(parts) or "0s"
