"""Moments, which are stored and shown in UTC to the second, and moments and lengths of time as people write them."""

from __future__ import annotations

import contextlib
import re
from datetime import datetime, timedelta, timezone

from .errors import GrammarError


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


# Forms that put day and month in an order that differs between countries are left out on purpose.
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M%p", " %I:%M:%S%p", " %I%p")
_ZONE = re.compile(r"(?P<local>.*(?::\d\d|[ap]m)) ?(?:z|utc|gmt|(?:utc|gmt)?(?P<sign>[+-])(?P<h>\d\d?):?(?P<m>\d\d)?)")
# A zone is written so too, but by programs, which add the seconds or a T.
_HOURS_APART = re.compile(r"[ ,]\d\d?(?::\d\d|(?::\d\d)? ?[ap]m)(?:-| - | ?\N{EN DASH} ?)\d\d?(?::\d\d)?(?: ?[ap]m)?$")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_TIDY = (
    (r"^(\d{4})(\d\d)(\d\d)(?=t|$)", r"\1-\2-\3"),
    (r"t(\d\d)(\d\d)(\d\d)", r"t\1:\2:\3"),
    (rf"^(?:{'|'.join(_WEEKDAYS)})[a-z]*", ""),
    (r"(?<=\d)(?:st|nd|rd|th)\b", ""),
    (r"(?<=:\d\d:\d\d)\.\d+", ""),
    (r"(?<=\d)t(?=\d)|,| at ", " "),
    (r"\s+", " "),
    (r" (?=[ap]m)", ""),
)
_MOMENT_ADVICE = (
    "Write the year first and any zone as an offset, like 2027-01-04, 2027-01-04 09:00 or 2027-01-04T09:00+01:00."
)


def read_moment(text: str) -> datetime:
    """A time with no zone is UTC, and a date with no time is the start of that day."""
    spelling = typed = text.strip().lower()
    if _HOURS_APART.search(typed):
        raise GrammarError(
            "ends in two times of day, or in a time and a zone. Give one time, and put UTC before any offset, "
            "like 2027-01-04 09:00 UTC-05:00."
        )
    for pattern, replacement in _TIDY:
        spelling = re.sub(pattern, replacement, spelling).strip()
    zone = timezone.utc
    if zoned := _ZONE.fullmatch(spelling):
        spelling, hours, minutes = zoned["local"], int(zoned["h"] or 0), int(zoned["m"] or 0)
        if hours > (12 if zoned["sign"] == "-" else 14) or minutes not in (0, 30, 45):
            raise GrammarError(f"ends in an offset that no time zone has. {_MOMENT_ADVICE}")
        zone = timezone(timedelta(hours=hours, minutes=minutes) * (-1 if zoned["sign"] == "-" else 1))
    for form in (date + time for date in _DATES for time in _TIMES):
        with contextlib.suppress(ValueError, OverflowError):
            local = datetime.strptime(spelling, form).replace(tzinfo=zone)
            if typed[:3] in _WEEKDAYS and typed[:3] != _WEEKDAYS[local.weekday()]:
                raise GrammarError(f"falls on a {local:%A}. Correct the date, or the day of the week.")
            return local.astimezone(timezone.utc)
    raise GrammarError(f"is not a date, or could mean more than one. {_MOMENT_ADVICE}")


_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TYPED_UNITS = {"y": 365 * 86400, "w": 7 * 86400, **_UNITS}
_UNIT = "y(?:ears?)?|w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"
_PART = rf"([0-9]{{1,7}}(?:\.[0-9]{{1,7}})?) *({_UNIT}) *"
# As Slurm writes it, with the days before a dash.
_CLOCK = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9])")
_DURATION_ADVICE = "Write it with a unit, like 30s, 30m, 1h30m, 2d or 1w."


def read_duration(text: str, shortest: int = 1, longest: int = 10 * _TYPED_UNITS["y"]) -> int:
    """Return the seconds. A bare number could be in any unit, unless it is 0."""
    spelling = text.strip().lower()
    if clock := _CLOCK.fullmatch(spelling):
        spelling = "{}d{}h{}m{}s".format(*clock.groups("0"))
    elif re.fullmatch("[0-9]+:[0-9]+", spelling):
        raise GrammarError(f"could be hours and minutes, or minutes and seconds. {_DURATION_ADVICE}")
    elif not re.fullmatch(f"(?:{_PART}){{1,5}}|0+", spelling):
        raise GrammarError(f"is not a length of time. {_DURATION_ADVICE}")
    elif re.search(r"M(?![A-Za-z])", text) and not re.search(r"[0-9] *[hs]", spelling):
        raise GrammarError("could be months or minutes. Write minutes like 30m or 30min, and a month as 30d.")
    seconds = round(sum(float(number) * _TYPED_UNITS[unit[0]] for number, unit in re.findall(_PART, spelling)))
    if not shortest <= seconds <= longest:
        raise GrammarError(f"must be a length of time from {duration_text(shortest)} to {duration_text(longest)}.")
    return seconds


_LONGEST_AGO = 1000 * _TYPED_UNITS["y"]
_EARLIEST, _LATEST = (datetime(year, 1, 1, tzinfo=timezone.utc) for year in (1970, 9000))


def read_when(text: str, now: datetime) -> datetime:
    """Read a moment, or a length of time before now."""
    span = re.sub(r" +ago$", "", text.strip(), flags=re.IGNORECASE)
    # Every form of a date has a year, and something after it or a name of a month before it.
    if re.search(r"^[0-9]{4}[-/.][0-9]+[-/.]|^[0-9]{8}|[A-Za-z]{3}.*[0-9]{4}", span):
        return min(_LATEST, max(_EARLIEST, read_moment(text)))
    try:
        return max(_EARLIEST, now - timedelta(seconds=read_duration(span, 0, _LONGEST_AGO)))
    except GrammarError as error:
        raise GrammarError(f"{error} Or give a date, like 2027-01-04.") from None


def read_month(text: str, now: datetime) -> datetime:
    """Return the start of a calendar month, in UTC."""
    spelling = " ".join(text.lower().split()).removesuffix(" month")
    this = now.astimezone(timezone.utc).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    if spelling in ("this", "last"):
        return this if spelling == "this" else (this - timedelta(days=1)).replace(day=1)
    for form in ("%Y-%m", "%Y/%m", "%Y.%m", "%b %Y", "%B %Y"):
        with contextlib.suppress(ValueError):
            if _EARLIEST <= (start := datetime.strptime(spelling, form).replace(tzinfo=timezone.utc)) < _LATEST:
                return start
    raise GrammarError("is not a month. Write it like 2027-01, or as `last` or `this`.")


def next_month(start: datetime) -> datetime:
    return (start + timedelta(days=31)).replace(day=1)


def duration_text(seconds: int) -> str:
    parts = []
    for unit, size in _UNITS.items():
        count, seconds = divmod(seconds, size)
        parts += [f"{count}{unit}"] if count else []
    return "".join(parts) or "0s"
