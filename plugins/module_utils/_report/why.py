"""`gpugate why`: who or what kept a container from starting, ended its run or removed it."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import signal
import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import Any, NamedTuple
from urllib.parse import quote

from .._access.host import WARDEN_ACCOUNT
from .._base import paths
from .._base.errors import GpugateError
from .._base.files import to_json
from .._base.text import excerpt
from .._base.times import format_time
from .._declare.stored import HostConfig, read_host_config
from .._system.engine.api import ask
from . import wording
from .cards import Record
from .history import SECOND, Event, from_description, progress_file, read_history
from .terminal import add_output_option, own_repo, show
from .wording import printable

# A job that ends this soon after a signal, or after the kernel killed one of its processes, ended because of it.
_AFTERMATH = 60 * SECOND
# The engine can report the kill for lack of memory after the exit, and the warden sees the kernel's count later still.
_LATE_REPORT = 3 * SECOND
_LONGEST_REQUEST = 3600 * SECOND
_KILLED = 128 + signal.SIGKILL
_COMMANDS = {"stop": "docker stop", "restart": "docker restart", "remove": "docker rm --force", "kill": "docker kill"}
_PAST_THE_GATE = "from past the gate, which takes root"
_MEMORY = (
    "killed by the kernel at the memory limit: its own --memory, the repo's limits.memory, or else all of the host's"
)


class Step(NamedTuple):
    ns: int
    # started, ended or removed
    step: str
    # member, gpugate, memory, reboot, exit, root, engine or unknown
    cause: str
    account: str | None
    text: str
    exit_code: int | None = None


def steps_of(kind: str, subject: str, events: Sequence[Event]) -> list[Step]:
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
    steps += [_removal(event, own) for event in own if event.event == "destroy"]
    return sorted(steps, key=lambda step: step.ns)


def _start(ns: int, previous: int, own: Sequence[Event]) -> Step:
    asked = [event for event in own if event.action in ("start", "restart") and previous < event.ns <= ns]
    if asked:
        return Step(ns, "started", "member", asked[-1].account, f"started by {asked[-1].account}")
    return Step(ns, "started", "unknown", None, "started again, as by its restart policy" if previous else "started")


def _ending(run: Sequence[Event], reboot: Event | None) -> Iterator[Step]:
    # What an engine says after a boot of a container that ran before it is not what happened.
    run = [event for event in run if reboot is None or event.ns < reboot.ns]
    death = next((event for event in run if event.event == "die"), None)
    before = [event for event in run if death is None or event.ns <= death.ns]
    stop = next((event for event in before if event.event == "stopped"), None)
    if death:
        cause, account, text = _cause(before, death, run)
        yield Step(death.ns, "ended", cause, account, text + _exit_remark(cause, death.exit_code), death.exit_code)
    elif stop:
        # At a shutdown the engine has gone before its containers, so it reports no death.
        is_shutdown = reboot is not None and stop.reason.startswith("gpugate-view@")
        text = "stopped with all of its repo's containers, for a shutdown or reboot of the host"
        ns = max([stop.ns, *(event.ns for event in run if event.event == "start")])
        yield Step(ns, "ended", *(("reboot", None, text) if is_shutdown else _by_gpugate(stop)))
    elif reboot:
        text = "found ended at this boot of the host: it went down with no warning, as in a crash or a power cut"
        yield Step(reboot.ns, "ended", "reboot", None, text)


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
            return "memory", None, _MEMORY
    if death.action == "unseen":
        return "unknown", None, "ended while gpugate was not watching"
    return "exit", None, "exited by itself"


def _by_gpugate(stop: Event) -> tuple[str, str | None, str]:
    if stop.account == WARDEN_ACCOUNT:
        return "gpugate", None, f"stopped by gpugate, because {stop.reason}"
    return "gpugate", stop.account, f"stopped by gpugate, because {stop.reason}, in a run by {stop.account}"


def _by_request(asked: Event | None, number: int) -> tuple[str, str | None, str]:
    if asked is None:
        return "root", None, f"sent {_signal_name(number)} {_PAST_THE_GATE}"
    if asked.action == "kill":
        return "member", asked.account, f"killed by {asked.account} with {_signal_name(number)}: docker kill, or Ctrl-C"
    return "member", asked.account, f"stopped by {asked.account} with {_COMMANDS[asked.action]}"


def _exit_remark(cause: str, code: int) -> str:
    if cause != "exit":
        return f" (exit code {code})"
    if 128 < code < 160:
        return f" with code {code}, which means {_signal_name(code - 128)}. Nobody sent that through the gate"
    return f" with code {code}"


def _removal(destroy: Event, own: Sequence[Event]) -> Step:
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
        return Step(destroy.ns, "removed", "member", asked[-1].account, f"removed by {asked[-1].account}{how}")
    if any(event.auto_remove for event in earlier):
        return Step(destroy.ns, "removed", "engine", None, "removed as soon as it ended, as --rm asks")
    how = "with a container that had --rm" if destroy.kind == "volume" else "by the engine itself"
    return Step(destroy.ns, "removed", "unknown", None, f"removed {how}, or {_PAST_THE_GATE}")


def _signal_name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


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


HELP = "tell who or what stopped or removed a container of your repo, or removed a volume"

_FORMAT = 1
_PATIENCE_SECONDS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="CONTAINER", help="its name or ID, even if it has been removed")
    parser.add_argument("--repo", help="the repo that ran it; by default that of DOCKER_HOST, or your only one")
    add_output_option(parser, "json prints the same for a program")


def run(options: argparse.Namespace, _parser: argparse.ArgumentParser) -> None:
    name = options.name.strip().lstrip("/")
    _await_the_warden()
    repo = _repo_of(name, options.repo, read_host_config(paths.HOST_CONFIG))
    events, container = read_history(repo), _describe(repo, name)
    if container:
        events = sorted([*events, *from_description(container, events)])
    subjects = find_subjects(name, events, container["Id"] if container else None) if name else []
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
        knowing = [repo for repo in own if find_subjects(name, read_history(repo))]
        if len(knowing) != 1:
            raise
        return knowing[0]


def _await_the_warden() -> None:
    """The history is up to a second behind, and people ask at once."""
    asked = time.time()
    with contextlib.suppress(OSError):
        while progress_file().stat().st_mtime < asked and time.time() < asked + _PATIENCE_SECONDS:
            time.sleep(0.05)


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
