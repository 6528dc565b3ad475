"""The fleet's use over a span: the card-hours, their chart, tables and CSV, and the idle reservations."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from datetime import date, timedelta
from operator import itemgetter
from typing import NamedTuple, TypeVar

from ...module_utils._base.times import read_time
from ...module_utils._report import wording
from ...module_utils._report.cards import Record
from ...module_utils._report.usage import csv_text, name_in

K = TypeVar("K", bound=Hashable)

# What the hours are added up by, and what people call it.
GROUPINGS = {"repo": "repo", "account": "person", "host": "host"}

_AMOUNTS = ("held", "busy", "unknown")
_HOURS = tuple(f"{amount}_hours" for amount in _AMOUNTS)
_MOST_BARS, _MOST_LABELS = 62, 6


class _Period(NamedTuple):
    name: str
    days: int
    start_of: Callable[[date], date]
    label: str


_PERIODS = (
    _Period("day", 1, lambda day: day, "{0.day} {0:%b}"),
    _Period("week", 7, lambda day: day - timedelta(days=day.weekday()), "{0.day} {0:%b}"),
    _Period("month", 31, lambda day: day.replace(day=1), "{0:%b %Y}"),
)


def card_hours(hosts: Sequence[Record]) -> Record:
    """docs/reference/json.md documents the fields."""
    records = [host["usage"] for host in hosts if host["usage"]]
    rows = [row for host in hosts for row in _account_rows(host)]
    return {
        "since": min((usage["since"] for usage in records), default=None),
        "until": max((usage["until"] for usage in records), default=None),
        "total": _add_up(rows),
        **{f"by_{key}": _ranked(rows, key) for key in GROUPINGS},
        "gaps": [{"host": host["name"], "reason": reason} for host in hosts for reason in _gaps(host)],
    }


def as_csv(document: Record) -> str:
    """What a host cannot tell is a row with no hours, so that it does not pass for no use."""
    span = itemgetter("since", "until")(document["card_hours"])
    lines = [["since", "until", "host", "repo", "account", *_HOURS, "gap"]]
    for host in document["hosts"]:
        for row in sorted(_account_rows(host), key=_names):
            lines.append([*span, *_names(row), *itemgetter(*_HOURS)(row), ""])
        lines += [[*span, host["name"], "", "", *[""] * len(_HOURS), reason] for reason in _gaps(host)]
    return csv_text(lines)


def use_chart(document: Record) -> Record | None:
    """Return None where nothing was used. Each `bar` is in percent of the chart's height."""
    rows = [row for host in document["hosts"] for row in (host["usage"] or {}).get("days", ())]
    if not _longest(rows):
        return None
    since, until = map(read_time, itemgetter("since", "until")(document["card_hours"]))
    used = [date.fromisoformat(row["day"]) for row in rows]
    first, last = since.date(), max((until - timedelta(seconds=1)).date(), *used)
    # A span that is meant as "ever" would squeeze all use into its last bars.
    first = min(used) if (last - first).days > 366 else first
    count = (last - first).days + 1
    period = next((each for each in _PERIODS if count <= _MOST_BARS * each.days), _PERIODS[-1])
    starts = sorted({period.start_of(first + timedelta(days=offset)) for offset in range(count)})
    sums = _sums(rows, lambda row: period.start_of(date.fromisoformat(row["day"])))
    top = _round_up(_longest(sums.values()))
    step = 7 if period.days == 1 and count > 14 else math.ceil(len(starts) / _MOST_LABELS)
    return {
        "period": period.name,
        "ticks": [f"{top * share:,g}" for share in (1, 0.5, 0)],
        "bars": [
            {
                "start": start.isoformat(),
                "label": "" if position % step else period.label.format(start),
                **_shown(sums.get(start) or _add_up([]), top),
            }
            for position, start in enumerate(starts)
        ],
    }


def use_tables(document: Record) -> list[Record]:
    """Return a table for each grouping, or none where nothing was used."""
    tables = {key: document["card_hours"][f"by_{key}"] for key in GROUPINGS}
    return [
        {"by": GROUPINGS[key], "rows": [{"name": name_in(row, key), **_shown(row, top)} for row in rows]}
        for key, rows in tables.items()
        if (top := _longest(rows))
    ]


def use_heading(document: Record) -> str | None:
    """Return None where no host has told its use."""
    hours = document["card_hours"]
    total = _shown(hours["total"], 1)
    amount = f"{total['held']} held, {total['busy']} busy" if _longest([hours["total"]]) else "none"
    return f"from {hours['since']} to {hours['until']}: {amount}" if hours["since"] else None


def use_gaps(document: Record) -> list[str]:
    return [f"{gap['host']}: {gap['reason']}" for gap in document["card_hours"]["gaps"]]


def idle_reservations(document: Record) -> list[Record]:
    """The longest come first."""
    found = [
        {"host": host["name"], **each, "text": wording.idleness(each)}
        for host in document["hosts"]
        for each in (host["usage"] or {}).get("idle_reservations", ())
    ]
    return sorted(found, key=lambda each: -each["idle_seconds"])


def _account_rows(host: Record) -> list[Record]:
    return [{"host": host["name"], **row} for row in (host["usage"] or {}).get("accounts", ())]


def _names(row: Record) -> list[str]:
    return [name_in(row, key) for key in ("host", "repo", "account")]


def _gaps(host: Record) -> list[str]:
    return list(host["usage"]["gaps"]) if host["usage"] else ["its use could not be read"]


def _add_up(rows: Sequence[Record]) -> Record:
    return {name: round(sum(row[name] for row in rows), 4) for name in _HOURS}


def _sums(rows: Iterable[Record], key: Callable[[Record], K]) -> dict[K, Record]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return {name: _add_up(group) for name, group in groups.items()}


def _ranked(rows: Iterable[Record], key: str) -> list[Record]:
    sums = [{key: name, **hours} for name, hours in _sums(rows, itemgetter(key)).items()]
    return sorted(sums, key=lambda row: (-row["held_hours"], row[key] or ""))


def _longest(rows: Iterable[Record]) -> float:
    """On a shared card, an account can be busy for longer than it holds."""
    return max((row[name] for row in rows for name in _HOURS), default=0)


def _shown(row: Record, top: float) -> Record:
    sums = {amount: row[name] for amount, name in zip(_AMOUNTS, _HOURS)}
    hours = {amount: f"{each:,.{_decimals(each or sums['held'])}f}" for amount, each in sums.items()}
    if sums["unknown"] and sums["unknown"] >= sums["held"] and not sums["busy"]:
        hours["busy"] = wording.UNKNOWN
    idle = max(0, sums["held"] - sums["busy"] - sums["unknown"])
    parts = {"busy": sums["busy"], "unknown": min(sums["unknown"], top - sums["busy"]), "idle": idle}
    return {**hours, "bar": {part: round(100 * each / top, 2) for part, each in parts.items()}}


def _decimals(hours: float) -> int:
    return 0 if hours >= 100 else 2 if 0 < hours < 1 else 1


def _round_up(number: float) -> float:
    power = 10.0 ** math.floor(math.log10(number))
    return next(step * power for step in (1, 2, 3, 4, 5, 6, 8, 10) if step * power >= number)
