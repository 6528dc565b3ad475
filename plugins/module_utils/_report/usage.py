"""Adding up the record of use, for a host's state and for `gpugate usage`."""

from __future__ import annotations

import argparse
import csv
import io
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta, timezone
from operator import attrgetter
from typing import NamedTuple, TypeVar

from .._base.errors import GrammarError
from .._base.files import to_json
from .._base.text import counted
from .._base.text import table as text_table
from .._base.times import format_time, read_when, utc_now
from .._cards.sample import Load, Sample
from . import wording
from .cards import Record
from .meter import DAY, DAYS_KEPT, HOUR, Entry, Use, day_files, day_of, read_totals, read_use
from .terminal import show

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

RECENT_DAYS = 28
# A job that holds its card may pause this long, to load data or to save, before its reservation counts as idle.
_LONGEST_PAUSE_SECONDS = 600

HELP = "add up how many hours the cards were held, and for how many they were busy"

_FORMAT = 1
# Where a spreadsheet would start a formula, even one that parts cells at semicolons, or read 007 or 1e5 as a number.
_NO_TEXT = re.compile(r'(?:^|(?<=;))(?=[ "]*[=+@\uff1d\uff0b\uff20\uff0d-])|^(?=0[0-9]+$|[0-9]+[eE][0-9]+$)')


class Span(NamedTuple):
    since: datetime
    until: datetime


def span_of(since: datetime | None, until: datetime | None, now: datetime) -> Span:
    """By default it ends now, and has the 28 days up to its end. It starts on the hour, as the record does."""
    end = min(until or now, now)
    last_day = (end - timedelta(microseconds=1)).replace(hour=0, minute=0, second=0, microsecond=0)
    start = since or last_day - timedelta(days=RECENT_DAYS - 1)
    return Span(start.replace(minute=0, second=0, microsecond=0), end)


def add_up(rows: Iterable[tuple[Entry, Use]], key: Callable[[Entry], K]) -> dict[K, Use]:
    groups = defaultdict(list)
    for entry, use in rows:
        groups[key(entry)].append(use)
    return {name: Use(*map(sum, zip(*uses))) for name, uses in groups.items()}


def in_hours(use: Use) -> dict[str, float]:
    return {f"{name}_hours": round(seconds / HOUR, 4) for name, seconds in use._asdict().items()}


def with_load(cards: Sequence[Record], sample: Sample | None) -> list[Record]:
    """A sample that is old says nothing of now."""
    sampled = {card.id: card for card in sample.cards} if sample and not sample.is_stale() else {}
    return [
        {**card, "load": asdict(found.load if found else Load()), "why_not_free": found and found.why_not_free()}
        for card, found in ((card, sampled.get(card["id"])) for card in cards)
    ]


def stray_use(sample: Sample | None) -> list[str]:
    return [
        problem for card in (sample.cards if sample and not sample.is_stale() else ()) for problem in card.problems()
    ]


def use_in(span: Span, sample: Sample | None, now: datetime, problems: list[str]) -> Record:
    """The module gpu_info documents the fields."""
    end, totals, damage = now.timestamp(), read_totals(), list[str]()
    rows = list(read_use(span.since.timestamp(), span.until.timestamp(), damage))
    days = add_up(rows, lambda entry: (entry.hour // DAY * DAY, entry.repo))
    accounts = add_up(rows, lambda entry: (entry.repo, entry.account))
    problems += damage
    return {
        "sampled_at": sample.sampled_at if sample else None,
        "since": format_time(span.since),
        "until": format_time(span.until),
        "days": [{"day": day_of(day), "repo": repo, **in_hours(use)} for (day, repo), use in days.items()],
        "accounts": [{"repo": repo, "account": account, **in_hours(use)} for (repo, account), use in accounts.items()],
        "gaps": _gaps(span, len(damage)),
        "totals": [
            {"card": card, "repo": repo, **{f"{name}_seconds": int(each) for name, each in use._asdict().items()}}
            for (card, repo), use in totals.seconds.items()
        ],
        "idle_reservations": [
            {
                "repo": repo,
                "device": device,
                "since": format_time(datetime.fromtimestamp(idle.since, timezone.utc)),
                "idle_seconds": max(0, int(end - idle.since)),
                "held": idle.is_held,
            }
            for (repo, device), idle in totals.idle.items()
            if sample and not sample.is_stale() and (not idle.is_held or end - idle.since >= _LONGEST_PAUSE_SECONDS)
        ],
    }


def _gaps(span: Span, damaged_days: int) -> list[str]:
    gaps = [f"{counted(damaged_days, 'day')} of its record cannot be read"] if damaged_days else []
    if len(files := day_files()) >= DAYS_KEPT and day_of(span.since.timestamp()) < files[0].stem:
        gaps.append(f"it keeps no day before {files[0].stem}")
    return gaps


def csv_text(rows: Iterable[Sequence[str | float | None]]) -> str:
    """A spreadsheet shows a cell that starts with an apostrophe as text."""
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(
        [_NO_TEXT.sub("'", wording.printable(cell)) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return stream.getvalue()


def name_in(row: Record, by: str) -> str:
    return wording.printable(row[by] or (f"({wording.OUTSIDE})" if by == "repo" else f"({wording.UNKNOWN})"))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Use is recorded by the hour, and kept for at least {DAYS_KEPT} days. Times are in UTC."
    when = "start this long ago, like 24h, 7d, 4w or 1y, or at a time like 2027-01-04 or 2027-01-04T09:00"
    parser.add_argument("--since", metavar="WHEN", type=_moment, default="30d", help=f"{when}; by default 30d")
    parser.add_argument(
        "--until", metavar="WHEN", type=_moment, help="end at this time, written like --since; by default now"
    )
    parser.add_argument(
        "--by",
        type=str.lower,
        choices=("repo", "account", "card"),
        default="repo",
        help="what to make a row for; by default repo",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=str.lower,
        choices=("table", "csv", "json"),
        default="table",
        help="the format of the output",
    )


def run(options: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    since, until = options.since, options.until or utc_now()
    if since > until:
        parser.error(f"--since {format_time(since)} is after {format_time(until)}. Give an earlier time.")
    since = since.replace(minute=0, second=0, microsecond=0)
    problems: list[str] = []
    sums = add_up(read_use(since.timestamp(), until.timestamp(), problems), attrgetter(options.by))
    ranked = sorted(sums.items(), key=lambda row: (0 if options.by == "card" else -row[1].held, row[0] or ""))
    document = {
        "format": _FORMAT,
        "since": format_time(since),
        "until": format_time(until),
        "by": options.by,
        "rows": [{options.by: name, **in_hours(use)} for name, use in ranked],
        "total": in_hours(Use(*map(sum, zip(*sums.values())))),
        "problems": problems,
    }
    show({"table": _as_table, "csv": _as_csv, "json": to_json}[options.output](document))
    for problem in problems:
        log.warning("A day is left out. %s", problem)


def _moment(text: str) -> datetime:
    try:
        return read_when(text, utc_now())
    except GrammarError as error:
        raise argparse.ArgumentTypeError(f"{text!r} {error}") from None


def _as_table(document: Record) -> str:
    by, total = document["by"], document["total"]
    heading = f"Card-hours from {document['since']} to {document['until']}"
    if not document["rows"]:
        return f"{heading}: none.\n"
    rows = [["HELD", "BUSY", "LOAD", "LOAD UNKNOWN"], *map(_figures, [*document["rows"], total])]
    widths = [max(map(len, column)) for column in zip(*rows)][: 4 if total["unknown_hours"] else 3]
    names = [by.upper(), *(name_in(row, by) for row in document["rows"]), "Total"]
    table = [[name, *map(str.rjust, row, widths)] for name, row in zip(names, rows)]
    return wording.paragraphs([heading], list(text_table(table)))


def _figures(row: Record) -> list[str]:
    held, busy, unknown = row["held_hours"], row["busy_hours"], row["unknown_hours"]
    if unknown and held <= unknown and not busy:
        return [f"{held:.2f}", wording.UNKNOWN, wording.UNKNOWN, f"{unknown:.2f}"]
    load = f"{min(1, busy / (held - unknown)):.0%}" if held > unknown else wording.NOTHING
    return [f"{held:.2f}", f"{busy:.2f}", load, f"{unknown:.2f}"]


def _as_csv(document: Record) -> str:
    by, amounts = document["by"], list(document["total"])
    return csv_text([[by, *amounts], *([name_in(row, by), *map(row.get, amounts)] for row in document["rows"])])
