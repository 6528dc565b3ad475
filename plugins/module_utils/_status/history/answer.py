"""What `gpugate why` prints."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime, timezone

from ..._common.times import format_time
from .. import wording
from ..placement import Record
from .causes import Step, steps_of
from .log import Event
from .sources import SECOND

# Compose makes a container anew under the old one's name, so the job in question is often not the latest.
_MOST_NAMESAKES = 3
_MOST_STEPS = 10


def find_subjects(reference: str, events: Sequence[Event], existing: str | None = None) -> list[Record]:
    """Return the containers that have gone by that name or ID, the latest first. Failing that, the volume."""
    named = [event for event in events if event.name == reference or event.id == existing]
    if not named and re.fullmatch("[0-9a-f]{4,64}", reference):
        named = [event for event in events if event.kind != "host" and event.id.startswith(reference)]
    containers = [event for event in named if event.kind == "container"]
    ids = dict.fromkeys([*filter(None, [existing]), *(event.id for event in reversed(containers or named))])
    kind = "container" if containers else "volume"
    subjects = [_subject(kind, each, events) for each in list(ids)[:_MOST_NAMESAKES]]
    return [subject for subject in subjects if subject["steps"] or subject["id"] == existing]


def _subject(kind: str, subject: str, events: Sequence[Event]) -> Record:
    own = [event for event in events if event.kind == kind and event.id == subject]
    return {
        "kind": kind,
        "id": subject,
        "name": next((event.name for event in reversed(own) if event.name), subject),
        "owner": next((event.owner for event in own if event.owner), None),
        "steps": list(map(_record, steps_of(kind, subject, events)[-_MOST_STEPS:])),
    }


def _record(step: Step) -> Record:
    facts = step._asdict()
    return {"time": format_time(datetime.fromtimestamp(facts.pop("ns") // SECOND, timezone.utc)), **facts}


def answer_text(subjects: Sequence[Record]) -> str:
    return wording.paragraphs(*(_paragraph(subject, is_first=subject is subjects[0]) for subject in subjects))


def _paragraph(subject: Record, is_first: bool) -> list[str]:
    steps = subject["steps"]
    facts = [subject["id"][:12]] if subject["kind"] == "container" else []
    facts += [f"made by {subject['owner']}"] if subject["owner"] else []
    title = f"{'The' if is_first else 'An earlier'} {subject['kind']} {subject['name']}"
    title += f" ({', '.join(facts)})" if facts else ""
    if not steps:
        return [wording.printable(f"{title} has never run.")]
    is_running = is_first and steps[-1]["step"] == "started"
    lines = wording.aligned([[step["time"], step["text"]] for step in steps])
    return [wording.printable(title + (" is running." if is_running else ":")), *(f"  {line}" for line in lines)]
