"""`gpugate why`: who or what kept a container from starting, ended its run or removed it."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import logging
import os
import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any, NamedTuple
from urllib.parse import quote

from .._access.access import read_access
from .._access.host import WARDEN_ACCOUNT
from .._access.pool.claims import claims_path, read_book
from .._access.pool.life import HAS_RUN
from .._base import paths
from .._base.doorbell import ring
from .._base.errors import GpugateError
from .._base.files import to_json
from .._base.glossary import Glossary
from .._base.text import excerpt
from .._base.times import format_time, utc_now
from .._declare.stored import HostConfig, read_host_config
from .._system.engine.api import ask
from . import wording
from .cards import Record
from .history import POOL_EVENTS, SECOND, Event, doorbell_of, from_audit_entry, from_description, read_history
from .pool import read_pool
from .terminal import add_output_option, own_repo, show
from .wording import printable

log = logging.getLogger(__name__)

HELP = "tell why a container of your repo waits, did not start, ended or was removed, or who removed a volume"

_FORMAT = 1
_PATIENCE_SECONDS = 5
# Compose makes a container anew under the old one's name, so the job in question is often not the latest.
_MOST_NAMESAKES = 3
_MOST_STEPS = 10
# A job that ends this soon after a signal, or after the kernel killed one of its processes, ended because of it.
_AFTERMATH = 60 * SECOND
# The engine can report the kill for lack of memory after the exit, and the warden sees the kernel's count later still.
_LATE_REPORT = 3 * SECOND
_LONGEST_REQUEST = 3600 * SECOND
_KILLED = 128 + signal.SIGKILL
_COMMANDS = {"stop": "docker stop", "restart": "docker restart", "remove": "docker rm --force", "kill": "docker kill"}
_PAST_THE_GATE = "by root, on the daemon's own socket"
_MEMORY = (
    "killed by the kernel at the memory limit: its own --memory, the repo's limits.memory, or else all of the host's"
)

CAUSES: Glossary[str] = Glossary()
BY_MEMBER = CAUSES.define(
    "member",
    "The `account` ran `docker start`, `stop`, `kill`, `restart`, `rm` or `prune`, directly or through Compose. If "
    "several did, it is the first.",
)
BY_ERROR = CAUSES.define("error", "The container could not start, and `text` has the error.")
BY_GPUGATE = CAUSES.define(
    "gpugate",
    "gpugate stopped the container or dropped it from the queue, as for a revocation or a time limit. `text` has the "
    "reason.",
)
BY_MEMORY = CAUSES.define(
    "memory",
    "The kernel killed it at its own `--memory`, at the repo's `limits.memory`, or because the host's memory was full.",
)
BY_REBOOT = CAUSES.define("reboot", "The host shut down or crashed.")
BY_EXIT = CAUSES.define("exit", "It ended by itself, or by a signal from `docker exec` or from the host.")
BY_ROOT = CAUSES.define("root", "Root used the daemon's own socket.")
BY_ENGINE = CAUSES.define("engine", "Docker removed it because of `--rm`.")
BY_UNKNOWN = CAUSES.define("unknown", "gpugate did not see who or what did it.")


class Happening(NamedTuple):
    ns: int
    # queued, dequeued, failed, started, ended or removed
    step: str
    cause: str
    account: str | None
    text: str
    exit_code: int | None = None


def steps_of(kind: str, subject: str, events: Sequence[Event]) -> list[Happening]:
    """Tell the life of one container or volume, by its id. `events` are all of its repo's, in order."""
    own = [event for event in events if event.kind == kind and event.id in (subject, "")]
    boots = sorted({event.id: event for event in reversed(events) if event.event == "boot"}.values())
    starts = [event.ns for event in own if event.event == "start"]
    steps = [_start(ns, before, own) for before, ns in zip([0, *starts], starts)]
    for begin, end in zip([0, *starts], [*starts, 2**63]) if kind == "container" else ():
        # The audit log has whole seconds, and a stop comes after the start that it ends.
        run = [event for event in own if begin <= event.ns + (SECOND - 1 if event.event == "stopped" else 0) < end]
        reboot = next((boot for boot in boots if begin and begin < boot.ns < end), None)
        steps += _ending(run, reboot)
    steps += [*_in_the_pool(own), *(_failure(event, event.ns) for event in own if event.action == "fail")]
    steps += [_removal(event, own) for event in own if event.event == "destroy"]
    # The warden may learn of a removal, and the gate of an error, after the container has gone.
    steps.sort(key=lambda step: (kind == "container" and step.step == "removed", step.ns))
    # Of the tries that failed in a row, the latest says why.
    return [a for a, b in zip(steps, [*steps[1:], None]) if not (b and a.step == b.step == "failed")]


def _in_the_pool(own: Sequence[Event]) -> Iterator[Happening]:
    """These have whole seconds for times, so each is put after what it must follow."""
    ns, claimed_at = 0, None
    signs_of_a_run = [event.ns for event in own if event.event in ("start", "die", "stopped")]
    for event in sorted((event for event in own if event.event in POOL_EVENTS), key=lambda event: event.serial):
        until = event.ns + SECOND
        requests = [each.ns for each in own if each.action in ("start", "restart") and each.ns < until]
        ns = max([ns, event.ns, *requests])
        if event.event == "queue":
            yield Happening(
                ns, "queued", BY_MEMBER, event.account, f"queued by {event.account}, because {event.reason}"
            )
        elif event.event == "dequeue":
            yield _leaving(event, ns)
        elif event.event == "claim":
            claimed_at = event.ns
        elif claimed_at and event.reason != HAS_RUN and not any(claimed_at <= each < until for each in signs_of_a_run):
            yield _failure(event, ns)


def _leaving(event: Event, ns: int) -> Happening:
    text = f"left the queue, because {event.reason}"
    if event.account == WARDEN_ACCOUNT:
        return Happening(ns, "dequeued", BY_GPUGATE, None, text)
    return Happening(ns, "dequeued", BY_MEMBER, event.account, text)


def _failure(event: Event, ns: int) -> Happening:
    error = event.reason.removeprefix("its start failed: ").rstrip(".")
    return Happening(ns, "failed", BY_ERROR, None, f"did not start: {error}")


def _start(ns: int, previous: int, own: Sequence[Event]) -> Happening:
    asked = [event for event in own if event.action in ("start", "restart") and previous < event.ns <= ns]
    if asked:
        account, person = asked[-1].account, asked[-1].owner
        text = f"started by {account}" + (f" for {person}" if person else "")
        return Happening(ns, "started", BY_MEMBER, person or account, text)
    return Happening(
        ns, "started", BY_UNKNOWN, None, "started again, as by its restart policy" if previous else "started"
    )


def _ending(run: Sequence[Event], reboot: Event | None) -> Iterator[Happening]:
    # What an engine says after a boot of a container that ran before it is not what happened.
    run = [event for event in run if reboot is None or event.ns < reboot.ns]
    death = next((event for event in run if event.event == "die"), None)
    before = [event for event in run if death is None or event.ns <= death.ns]
    stop = next((event for event in before if event.event == "stopped"), None)
    if death:
        cause, account, text = _cause(before, death, run)
        yield Happening(death.ns, "ended", cause, account, text + _exit_remark(cause, death.exit_code), death.exit_code)
    elif stop:
        # At a shutdown the engine has gone before its containers, so it reports no death.
        is_shutdown = reboot is not None and stop.reason.startswith("gpugate-view@")
        text = "stopped with all of its repo's containers, for a shutdown or reboot of the host"
        ns = max([stop.ns, *(event.ns for event in run if event.event == "start")])
        yield Happening(ns, "ended", *((BY_REBOOT, None, text) if is_shutdown else _by_gpugate(stop)))
    elif reboot:
        text = "found ended at this boot of the host: it went down with no warning, as in a crash or a power cut"
        yield Happening(reboot.ns, "ended", BY_REBOOT, None, text)


def _cause(before: Sequence[Event], death: Event, run: Sequence[Event]) -> tuple[str, str | None, str]:
    """The first to ask for its end is the cause. A request counts once the engine has signalled the container."""
    asked = None
    for event in before:
        if event.event == "stopped":
            return _by_gpugate(event)
        if event.action in _COMMANDS:
            asked = event
        elif event.event == "kill":
            is_fatal = event.signal == signal.SIGKILL or death.exit_code == 128 + event.signal
            if is_fatal or death.ns - event.ns <= _AFTERMATH or (asked and asked.action != "kill"):
                return _by_request(asked, event.signal)
            asked = None
    for kill in (event for event in run if event.event == "oom" and event.ns <= death.ns + _LATE_REPORT):
        # One with no id is the kernel's count for the whole repo.
        is_own = kill.id and death.exit_code and kill.ns >= death.ns - _AFTERMATH
        if is_own or (death.exit_code == _KILLED and kill.ns >= death.ns - _LATE_REPORT):
            return BY_MEMORY, None, _MEMORY
    if death.action == "unseen":
        return BY_UNKNOWN, None, "ended while gpugate was not watching"
    return BY_EXIT, None, "exited by itself"


def _by_gpugate(stop: Event) -> tuple[str, str | None, str]:
    if stop.account == WARDEN_ACCOUNT:
        return BY_GPUGATE, None, f"stopped by gpugate, because {stop.reason}"
    return BY_GPUGATE, stop.account, f"stopped by gpugate, because {stop.reason}, in a run by {stop.account}"


def _by_request(asked: Event | None, number: int) -> tuple[str, str | None, str]:
    if asked is None:
        return BY_ROOT, None, f"sent {_signal_name(number)} {_PAST_THE_GATE}"
    if asked.action == "kill":
        return (
            BY_MEMBER,
            asked.account,
            f"killed by {asked.account} with {_signal_name(number)}: docker kill, or Ctrl-C",
        )
    return BY_MEMBER, asked.account, f"stopped by {asked.account} with {_COMMANDS[asked.action]}"


def _exit_remark(cause: str, code: int) -> str:
    if cause != BY_EXIT:
        return f" (exit code {code})"
    if 128 < code < 160:
        return f" with code {code}, which means {_signal_name(code - 128)}. No member sent that with a docker command"
    return f" with code {code}"


def _removal(destroy: Event, own: Sequence[Event]) -> Happening:
    earlier = [event for event in own if event.ns < destroy.ns]
    pruned = max((event.ns for event in earlier if event.event == "prune"), default=0)
    removed = max((event.ns for event in earlier if event.event == "destroy"), default=0)
    asked = [
        event
        for event in earlier
        if event.ns > destroy.ns - _LONGEST_REQUEST
        and ((event.action == "remove" and event.ns > removed) or (event.action == "prune" and event.ns > pruned))
    ]
    if asked:
        how = f" with docker {destroy.kind} prune" if asked[-1].action == "prune" else ""
        return Happening(destroy.ns, "removed", BY_MEMBER, asked[-1].account, f"removed by {asked[-1].account}{how}")
    if any(event.auto_remove for event in own):
        when = " as soon as it ended" if any(event.event == "start" for event in earlier) else ""
        return Happening(destroy.ns, "removed", BY_ENGINE, None, f"removed{when}, as --rm asks")
    how = "with a container that had --rm" if destroy.kind == "volume" else "by the engine itself"
    return Happening(destroy.ns, "removed", BY_UNKNOWN, None, f"removed {how}, or {_PAST_THE_GATE}")


def _signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def find_subjects(
    reference: str, events: Sequence[Event], places: Mapping[str, Record], existing: str | None = None
) -> list[Record]:
    """Return the containers that have gone by that name or ID, the latest first. Failing that, the volume."""
    named = [event for event in events if event.name == reference or event.id == existing]
    if not named and re.fullmatch("[0-9a-f]{4,64}", reference):
        named = [event for event in events if event.kind != "host" and event.id.startswith(reference)]
    containers = [event for event in named if event.kind == "container"]
    ids = dict.fromkeys([*filter(None, [existing]), *(event.id for event in reversed(containers or named))])
    kind = "container" if containers else "volume"
    subjects = [{**_subject(kind, each, events), "waiting": places.get(each)} for each in list(ids)[:_MOST_NAMESAKES]]
    return [subject for subject in subjects if subject["steps"] or subject["waiting"] or subject["id"] == existing]


def _subject(kind: str, subject: str, events: Sequence[Event]) -> Record:
    own = [event for event in events if event.kind == kind and event.id == subject]
    return {
        "kind": kind,
        "id": subject,
        "name": next((event.name for event in reversed(own) if event.name), subject),
        "owner": next((event.owner for event in own if event.owner), None),
        "steps": list(map(_record, steps_of(kind, subject, events)[-_MOST_STEPS:])),
    }


def _record(step: Happening) -> Record:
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
    if waiting := subject["waiting"]:
        title += f" waits at place {waiting['place']} of its repo's queue, because {waiting['reason'].rstrip('.')}."
    elif not steps:
        title += " has never run."
    else:
        # A restart that was refused leaves it running.
        latest = [step["step"] for step in steps if step["step"] != "failed"][-1:]
        title += " is running." if is_first and latest == ["started"] else ":"
    lines = wording.aligned([[step["time"], step["text"]] for step in steps])
    return [wording.printable(title), *(f"  {line}" for line in lines)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="CONTAINER", help="its name or ID, even if it has been removed")
    parser.add_argument(
        "--repo", help="the repo that ran it; by default the one that DOCKER_HOST names, or your only repo"
    )
    add_output_option(parser, "the format of the output")


def run(options: argparse.Namespace, _parser: argparse.ArgumentParser) -> None:
    name = options.name.strip().lstrip("/")
    repo = _repo_of(name, options.repo, read_host_config(paths.HOST_CONFIG))
    container, events = _describe(repo, name), _all_events(repo)
    if container:
        events = sorted([*events, *from_description(container, events)])
    subjects = find_subjects(name, events, _places(repo), container["Id"] if container else None) if name else []
    if not subjects:
        raise GpugateError(
            f"Repo {repo} has no record of a container or a removed volume '{printable(excerpt(name))}'. "
            "Check the name with `docker ps --all`, or name another repo with --repo."
        )
    document = {"format": _FORMAT, "repo": repo, "found": subjects}
    show(answer_text(subjects) if options.output == "table" else to_json(document))


def _repo_of(name: str, chosen: str | None, config: HostConfig) -> str:
    """A member of several repos need not say which, where only one of them knows the name."""
    try:
        return own_repo(chosen, config)
    except GpugateError:
        own = [repo for repo in config.repos if not chosen and os.access(paths.history_files(repo)[0], os.R_OK)]
        knowing = [repo for repo in own if find_subjects(name, _all_events(repo), {})]
        if len(knowing) != 1:
            raise
        return knowing[0]


def _all_events(repo: str) -> list[Event]:
    """People ask at once, so this follows an entry's own way: the book, the audit log, the history."""
    pending: list[Event] = []
    with _doing_without_the_queue():
        entries = [entry for entry in read_book(claims_path(paths.LEDGER)).unlogged if entry["repo"] == repo]
        pending += filter(None, map(from_audit_entry, entries))
    ring(doorbell_of(repo), _PATIENCE_SECONDS)
    events = read_history(repo)
    logged = {replace(event, serial=0) for event in events if event.serial}
    serials = itertools.count(1 + max((event.serial for event in events), default=0))
    return sorted([*events, *(replace(event, serial=next(serials)) for event in pending if event not in logged)])


def _places(repo: str) -> dict[str, Record]:
    with _doing_without_the_queue():
        if pool := read_pool(read_access(paths.LEDGER, utc_now())):
            waiting = (entry for entry in pool["waiting"] if entry["repo"] == repo)
            return {entry["id"]: {"place": entry["place"], "reason": entry["reason"]} for entry in waiting}
    return {}


@contextlib.contextmanager
def _doing_without_the_queue() -> Iterator[None]:
    try:
        yield
    except GpugateError as error:
        log.warning("The pool's queue is left out. %s", error)


def _describe(repo: str, name: str) -> dict[str, Any] | None:
    """The history answers alone for a container that has gone, and while the daemon does not."""
    try:
        container: dict[str, Any] = ask(
            paths.gate_socket(repo),
            "GET",
            f"/containers/{quote(name, safe='', errors='replace')}/json",
            _PATIENCE_SECONDS,
        )
    except GpugateError:
        return None
    return container
