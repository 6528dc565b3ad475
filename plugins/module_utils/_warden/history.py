"""Writing each repo's history, from its gate's requests, its engine's events and gpugate's own stops."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterable
from functools import cache, partial
from typing import Callable

from .._access.ledger import Ledger
from .._base import paths
from .._base.changes import Changes
from .._base.errors import GpugateError
from .._base.files import make_directory, read_text
from .._declare.stored import HostConfig, read_host_config
from .._gate.journal import taken_requests
from .._report.history import (
    TAIL_BYTES,
    Event,
    append_events,
    engine_events,
    from_audit_log,
    parse_events,
    progress_file,
    read_end,
    this_boot,
)
from .._system import cgroups, systemd, unit_names
from .duty import LOOK_SECONDS, Mender
from .grants import fingerprint

# An engine reports a death a little after the kernel shows it, and a removal later still.
_LINGER_SECONDS = 5.0
_RECHECK_SECONDS = 30.0


def keep_histories() -> None:
    historian, mender = Historian(), Mender()
    while True:
        mender.mend(historian.take_turn)
        time.sleep(LOOK_SECONDS)


class Historian:
    def __init__(self) -> None:
        self._repos: dict[str, RepoHistory] = {}
        self._audit_log: object = None
        self._stops: list[tuple[str, Event]] = []

    def take_turn(self, changes: Changes) -> None:
        # Writing would make a folder that is missing, and `cp -a` would put the copy that is being restored inside it.
        if not paths.STATE_DIR.exists():
            return
        began, config, audit_log = time.time(), read_host_config(), Ledger(paths.GRANTS).log
        if (seen := fingerprint([audit_log])) != self._audit_log:
            self._audit_log, self._stops = seen, list(from_audit_log(read_end(audit_log, TAIL_BYTES)))
        self._repos = {repo: self._repos.get(repo) or RepoHistory(repo) for repo in config.repos}
        running = cache(partial(systemd.running_units, unit_names.engine("*")))
        for repo, history in self._repos.items():
            with changes.warning_of(f"The history of repo {repo} is behind."):
                history.take_turn(config, [stop for owner, stop in self._stops if owner == repo], running)
        make_directory(progress_file().parent)
        progress_file().touch()
        os.utime(progress_file(), (began, began))


class RepoHistory:
    """Each source tells all that it remembers, so nothing is lost while the warden restarts. Only the news is added."""

    def __init__(self, repo: str) -> None:
        self._repo = repo
        tail = set(parse_events(read_end(paths.history_files(repo)[0], TAIL_BYTES)))
        self._known = {"engine": tail, "gpugate": tail}
        boot = this_boot()
        self._boot = [boot] if tail and all(event.id != boot.id for event in tail) else []
        self._memory_kills = self._count_memory_kills()
        self._signs: object = None
        self._ask_until = self._recheck_at = 0.0

    def take_turn(self, config: HostConfig, stops: Iterable[Event], running: Callable[[], set[str]]) -> None:
        kills = self._count_memory_kills()
        with taken_requests(paths.gate_counters(self._repo)) as requests:
            told = {"gpugate": set(stops)}
            # Asking a stopped daemon would start it, and one that is busy is asked again.
            if self._may_have_news(config, bool(requests)) and unit_names.engine(self._repo) in running():
                with contextlib.suppress(GpugateError):
                    told["engine"] = set(engine_events(self._repo))
            news = [*self._boot, *parse_events(requests), *(e for key in told for e in told[key] - self._known[key])]
            # The engine misses such a kill now and then, where the cgroup goes before it looks.
            news += [Event(time.time_ns(), "oom")] if kills > self._memory_kills else []
            if news:
                append_events(self._repo, sorted(news))
        self._known.update(told)
        self._boot, self._memory_kills = [], kills

    def _may_have_news(self, config: HostConfig, was_asked: bool) -> bool:
        now, data = time.monotonic(), config.engine_data(self._repo)
        signs = cgroups.containers(self._repo), fingerprint([data / "containers", data / "volumes"])
        if was_asked or signs != self._signs:
            self._signs, self._ask_until = signs, now + _LINGER_SECONDS
        if now > self._ask_until and now < self._recheck_at:
            return False
        self._recheck_at = now + _RECHECK_SECONDS
        return True

    def _count_memory_kills(self) -> int:
        counts = read_text(cgroups.cgroup_of(self._repo) / "memory.events") or ""
        return sum(map(int, re.findall(r"^oom_kill (\d+)$", counts, re.MULTILINE)))
