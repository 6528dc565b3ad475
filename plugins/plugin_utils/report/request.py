"""What report.yml is asked for: the span of the card-hours, and the files to write."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ...module_utils._base.times import format_time, next_month, utc_now
from ...module_utils._declare.findings import Findings
from ...module_utils._report.cards import Record
from ...module_utils._report.usage import Span, span_of


def gather_request(variables: Mapping[str, Any], findings: Findings) -> Record:
    """`variables` are as the table has read them."""
    since, until = _span(variables, findings)
    return {"since": format_time(since), "until": format_time(until), **_files(variables, findings)}


def _span(variables: Mapping[str, Any], findings: Findings) -> Span:
    month, since, until = (variables[f"report_{name}"] for name in ("month", "since", "until"))
    where = "gpugate_report_month" if month else "gpugate_report_since"
    if month and (since or until):
        findings.refuse(where, "does not go with gpugate_report_since or gpugate_report_until. Give one or the other.")
    if month:
        since, until = month, next_month(month)
    span = span_of(since, until, utc_now())
    if since and since >= span.until:
        end = f"the span's end, {format_time(until)}" if until == span.until else "now"
        findings.refuse(where, f"starts at {format_time(since)}, which is not before {end}. Give an earlier one.")
    return span


def _files(variables: Mapping[str, Any], findings: Findings) -> dict[str, str | None]:
    files: dict[str, str | None] = {}
    for form in ("json", "html", "csv"):
        name = (variables[f"report_{form}"] or "").strip()
        # Ansible would put a relative name beside the playbook.
        file = os.path.realpath(os.path.expanduser(name)) if name else None
        if other := next((other for other, taken in files.items() if file and taken == file), None):
            findings.refuse(
                f"gpugate_report_{form}", f"is also gpugate_report_{other}. Give each a file name of its own."
            )
        files[form] = file
    return files
