"""The record of use: a file for each day, with a row for each hour, card, repo and account."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..._common import paths
from ..._common.documents import DamagedError, read_document
from ..._common.files import write_atomically
from .shares import Use

DAYS_FORMAT = 1
# Counted in files and not by the calendar, so that a clock that jumps ahead erases nothing.
DAYS_KEPT = 400
HOUR, DAY = 3600, 86400
_CURE = "Restore it, or remove it and do without that day."


class Entry(NamedTuple):
    # Its start, in seconds since 1970.
    hour: int
    card: str
    repo: str | None
    account: str | None


def day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(moment))


def day_files() -> list[Path]:
    return sorted(paths.usage_dir().glob("[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9].json"))


def add_to_day(day: str, use: Mapping[Entry, Use]) -> None:
    """The warden is the only writer. The file is replaced whole, so a crash leaves the old one or the new."""
    file = paths.usage_dir() / f"{day}.json"
    try:
        rows = dict(_read_day(file))
    except DamagedError:
        # Kept for whoever wants to mend it. Today's counting must go on.
        file.rename(file.with_suffix(".damaged"))
        rows = {}
    for entry, more in use.items():
        rows[entry] = rows.get(entry, Use()).plus(more)
    lines = [[*entry, *(round(seconds, 2) for seconds in amounts)] for entry, amounts in rows.items()]
    is_new = not file.exists()
    write_atomically(file, _as_text(lines))
    for old in day_files()[:-DAYS_KEPT] if is_new else ():
        old.unlink()


def read_use(since: float, until: float, problems: list[str]) -> Iterator[tuple[Entry, Use]]:
    """Yield the hours that overlap the span. A file that cannot be read adds to `problems`, and hides no other."""
    first, last = day_of(since), day_of(until)
    for file in (file for file in day_files() if first <= file.stem <= last):
        try:
            yield from (row for row in _read_day(file) if since - HOUR < row[0].hour < until)
        except DamagedError as error:
            problems.append(str(error))


def held_hours(since: float) -> dict[str, float]:
    """Return the card-hours that each repo has held since then."""
    hours: dict[str, float] = {}
    for entry, use in read_use(since, time.time(), []):
        if entry.repo:
            hours[entry.repo] = hours.get(entry.repo, 0) + use.held / HOUR
    return hours


def _as_text(rows: list[list[Any]]) -> str:
    columns = [*Entry._fields, *(f"{name}_seconds" for name in Use._fields)]
    return json.dumps({"format": DAYS_FORMAT, "columns": columns, "rows": rows}, separators=(",", ":")) + "\n"


def _read_day(file: Path) -> list[tuple[Entry, Use]]:
    document = read_document(file, DAYS_FORMAT, _CURE) or {"rows": []}
    try:
        return [
            (Entry(int(hour), card, repo, account), Use(float(held), float(busy), float(unknown)))
            for hour, card, repo, account, held, busy, unknown in document["rows"]
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError(file, f"is unreadable ({type(error).__name__}: {error}). {_CURE}") from error
