"""The fleet's use over time, as the report shows it: a chart by day, a table by repo, and the idle reservations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import date, timedelta

from ...module_utils._report import wording
from ...module_utils._report.cards import Record
from ...module_utils._report.usage import RECENT_DAYS

_AMOUNTS = ("held", "busy", "unknown")


def use_by_day(document: Record) -> Record | None:
    """Return None where nothing was used. Each `bar` is in percent of the chart's height."""
    rows, today = _rows(document), date.fromisoformat(document["generated_at"][:10])
    days = [today - timedelta(days=back) for back in reversed(range(RECENT_DAYS))]
    sums = [_add_up([row for row in rows if row["day"] == day.isoformat()]) for day in days]
    highest = max(max(each["held"], each["busy"]) for each in sums)
    if not highest:
        return None
    top = _round_up(highest)
    return {
        "ticks": [f"{top * share:g}" for share in (1, 0.5, 0)],
        "days": [
            {"day": day.isoformat(), "label": f"{day.day} {day:%b}" if day.weekday() == 0 else "", **_shown(each, top)}
            for day, each in zip(days, sums)
        ],
    }


def use_by_repo(document: Record) -> list[Record]:
    rows = _rows(document)
    sums = {repo: _add_up([row for row in rows if row["repo"] == repo]) for repo in {row["repo"] for row in rows}}
    top = max((max(each["held"], each["busy"]) for each in sums.values()), default=0)
    ranked = sorted(sums.items(), key=lambda row: (-row[1]["held"], row[0] or ""))
    return [{"repo": repo or f"({wording.OUTSIDE})", **_shown(each, top)} for repo, each in ranked if top]


def idle_reservations(document: Record) -> list[Record]:
    """The longest come first."""
    found = [
        {"host": host["name"], **each, "text": wording.idleness(each)}
        for host in document["hosts"]
        for each in (host["usage"] or {}).get("idle_reservations", ())
    ]
    return sorted(found, key=lambda each: -each["idle_seconds"])


def _rows(document: Record) -> list[Record]:
    return [row for host in document["hosts"] for row in (host["usage"] or {}).get("days", ())]


def _add_up(rows: Sequence[Record]) -> dict[str, float]:
    return {amount: sum(row[f"{amount}_hours"] for row in rows) for amount in _AMOUNTS}


def _shown(sums: dict[str, float], top: float) -> Record:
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
