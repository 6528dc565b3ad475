"""The fleet's report as data: what the JSON file holds, and what the table and the page are made from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, fields
from datetime import datetime
from typing import Any

from ...module_utils._base.times import format_time
from ...module_utils._report.cards import Record
from ...module_utils._report.status import PARTS, Status
from ...module_utils._report.wording import UNKNOWN, printable
from .use import card_hours

REPORT_FORMAT = 1

_FIELDS = (*(field.name for field in fields(Status)), "bypass")
_LONGEST_ERROR = 300


def build_document(results: Mapping[str, Mapping[str, Any]], now: datetime) -> Record:
    hosts = [{"name": name, **_host(result)} for name, result in sorted(results.items())]
    return {"format": REPORT_FORMAT, "generated_at": format_time(now), "hosts": hosts, "card_hours": card_hours(hosts)}


def _host(result: Mapping[str, Any]) -> Record:
    if all(name in result for name in _FIELDS):
        return {"state": "problems" if result["problems"] else "ok", **{name: result[name] for name in _FIELDS}}
    # The same keys as for a host that answered, so that readers need no second shape.
    silent = Status(checked_at="", problems=[_why_unknown(result)], unknown=[*PARTS, "bypass"])
    return {"state": UNKNOWN, **asdict(silent), "checked_at": None, "bypass": []}


def _why_unknown(result: Mapping[str, Any]) -> str:
    error = (
        printable(str(result.get("msg") or "no reason given"))
        .removeprefix("Task failed: ")[:_LONGEST_ERROR]
        .rstrip(".: ")
    )
    if result.get("unreachable"):
        return f"The host is unreachable ({error}). Check that it is up, and its connection settings."
    return f"The host could not be read ({error}). Run the playbook with -vvv for the details."
