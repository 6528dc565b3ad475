"""The end of a loan, in the usual spellings of a date or time."""

from __future__ import annotations

import contextlib
import re
from datetime import datetime, timedelta, timezone

from .values import DeclarationError

# Forms that put day and month in an order that differs between countries are left out on purpose.
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M%p", " %I:%M:%S%p", " %I%p")
_ZONE = re.compile(r"(?P<local>.*(?::\d\d|[ap]m)) ?(?:z|utc|gmt|(?:utc|gmt)?(?P<sign>[+-])(?P<h>\d\d?):?(?P<m>\d\d)?)")
_TIDY = (
    (r"^(\d{4})(\d\d)(\d\d)(?=t|$)", r"\1-\2-\3"),
    (r"t(\d\d)(\d\d)(\d\d)", r"t\1:\2:\3"),
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*", ""),
    (r"(?<=\d)(?:st|nd|rd|th)\b", ""),
    (r"(?<=:\d\d:\d\d)\.\d+", ""),
    (r"(?<=\d)t(?=\d)|,| at ", " "),
    (r"\s+", " "),
    (r" (?=[ap]m)", ""),
)


def end_time(value: object, where: str) -> datetime:
    """A time with no zone is UTC, and a date with no time is the start of that day."""
    spelling = str(value).strip().lower()
    for pattern, replacement in _TIDY:
        spelling = re.sub(pattern, replacement, spelling).strip()
    offset = timedelta()
    if zoned := _ZONE.fullmatch(spelling):
        spelling = zoned["local"]
        offset = timedelta(hours=int(zoned["h"] or 0), minutes=int(zoned["m"] or 0))
        offset = -offset if zoned["sign"] == "-" else offset
    for form in (date + time for date in _DATES for time in _TIMES):
        with contextlib.suppress(ValueError, OverflowError):
            return datetime.strptime(spelling, form).replace(tzinfo=timezone(offset)).astimezone(timezone.utc)
    raise DeclarationError(
        where,
        f"{str(value)!r} is not a date, or could mean more than one. "
        "Write the year first and any zone as an offset, like 2027-01-04, 2027-01-04 09:00 or 2027-01-04T09:00+01:00.",
    )
