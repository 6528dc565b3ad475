"""The starts and ends of a repo's containers, from what is new in its history, in the words of `gpugate why`."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from ..._access.pool.life import WAS_REMOVED
from ..._base import paths
from ..._declare.receivers import JOB_ENDED, JOB_FAILED, JOB_STARTED
from ..history import SECOND, Event, parse_events, read_end
from ..why import BY_EXIT, BY_GPUGATE, BY_MEMBER, BY_ROOT, BY_UNKNOWN, Happening, steps_of
from .outbox import NEWS, Bookmark, Message

_ID = re.compile(rb'"id": "([^"]*)"')


class News(NamedTuple):
    messages: list[Message]
    bookmark: Bookmark


def job_title(container: str, repo: str, account: str) -> str:
    return f"Container {container} of repo {repo}" + (f" ({account})" if account else "")


def read_news(repo: str, bookmark: Bookmark | None) -> News:
    """With no bookmark, all that has happened is old."""
    # Should the file be set aside between these two, it is read twice, and not missed.
    current, former = (text[: text.rfind(b"\n") + 1] for text in map(read_end, paths.history_files(repo)))
    if not current or _name(current) == _name(former):
        current, former = former, b""
    end = Bookmark(_name(current), len(current))
    if bookmark is None or bookmark == end:
        return News([], end)
    if bookmark.file == end.file:
        offset = len(former) + bookmark.offset
    else:
        offset = min(bookmark.offset, len(former)) if bookmark.file == _name(former) else 0
    lines = former + current
    return News(sorted(_messages(repo, lines[:offset], lines[offset:]), key=lambda message: message.time), end)


def _name(lines: bytes) -> str:
    """A file is known by its first line, which outlasts a rename and a restore."""
    return hashlib.sha256(lines[: lines.find(b"\n") + 1]).hexdigest()[:16]


def _messages(repo: str, old: bytes, new: bytes) -> Iterator[Message]:
    news, lines = _by_container(parse_events(new)), defaultdict(list)
    for line in old.split(b"\n"):
        lines[found[1].decode(errors="replace") if (found := _ID.search(line)) else ""].append(line)
    # Boots, and the kernel's kills for lack of memory, name no container and may concern any.
    general = [*parse_events(old, '"event": "boot"'), *parse_events(b"\n".join(lines.pop("", [])))]
    general_news = news.pop("", [])
    has_booted = any(event.event == "boot" for event in general_news)
    for container in dict.fromkeys([*(lines if has_booted else ()), *news]):
        own = [event for event in parse_events(b"\n".join(lines[container])) if event.kind == "container"]
        before, added = [*general, *own], news.get(container, [])
        told, account = dict(_numbered(container, before)), next((e.owner for e in [*own, *added] if e.owner), "")
        name = next((event.name for event in reversed([*own, *added]) if event.name), container[:12])
        for key, step in _numbered(container, [*before, *general_news, *added]) if own or added else ():
            account = step.account or account if step.step in ("queued", "started") else account
            if key not in told and (event := _event_of(step)):
                text = f"{job_title(name, repo, account)}: {step.text}."
                time = datetime.fromtimestamp(step.ns // SECOND, timezone.utc)
                yield Message(event, NEWS, time, text, container, repo, name, account)


def _by_container(events: Iterable[Event]) -> dict[str, list[Event]]:
    groups = defaultdict(list)
    for event in (event for event in events if event.kind != "volume"):
        groups[event.id if event.kind == "container" else ""].append(event)
    return groups


def _numbered(container: str, events: Sequence[Event]) -> Iterator[tuple[tuple[int, str], Happening]]:
    """A step is known by its run and not by its time, which changes when the death follows a stop."""
    run = 0
    for step in steps_of("container", container, sorted(set(events))):
        run += step.step == "started"
        yield (run, step.step), step


def _event_of(step: Happening) -> str | None:
    if step.step == "ended":
        is_meant = step.cause in (BY_MEMBER, BY_ROOT) or (step.cause in (BY_EXIT, BY_UNKNOWN) and step.exit_code == 0)
        return JOB_ENDED if is_meant else JOB_FAILED
    if step.step == "dequeued":
        return JOB_FAILED if step.cause == BY_GPUGATE and not step.text.endswith(WAS_REMOVED) else None
    return {"started": JOB_STARTED, "failed": JOB_FAILED}.get(step.step)
