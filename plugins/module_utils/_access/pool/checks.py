"""Asking each repo whether its next job can start, before that gets a card. No repo's answer is waited for long."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from ..._base.duty import Spawn
from ..._base.errors import GpugateError
from .claims import STARTING, Book, Claim
from .engines import Engines

# How long a free card waits for the answer, before the next repo has its turn.
PATIENCE_SECONDS = 0.4
# An answer outlasts the wait for a fresh sample.
_GOOD_FOR_SECONDS = 10.0
_BACK_OFF_SECONDS = (1.0, 2.0, 5.0, 10.0, 30.0)


@dataclass
class _Inquiry:
    # When the question that is open was asked, and when the last answer came.
    asked_at: float | None = None
    answered_at: float = 0.0
    found: dict[str, str] = field(default_factory=dict)
    # Why the last question got no answer.
    silence: str = ""
    # Questions in a row that cleared nobody, and when the next is due.
    misses: int = 0
    due: float = 0.0
    holding: frozenset[str] = frozenset()


class StartChecks:
    """Each repo has one question open at most, in a thread of its own."""

    def __init__(
        self, engines: Engines, uptime: Callable[[], float], spawn: Spawn, on_answer: Callable[[], object]
    ) -> None:
        self._engines, self._uptime, self._spawn, self._on_answer = engines, uptime, spawn, on_answer
        self._lock = threading.Lock()
        self._lines: dict[str, _Inquiry] = defaultdict(_Inquiry)

    def answers(self, book: Book) -> tuple[dict[str, str], dict[str, str]]:
        """Return what was lately found of the entries that wait, and why each silent repo gets no card."""
        now, checked, silent = self._uptime(), {}, {}
        with self._lock:
            for repo in {claim.repo for claim in book.waiting} & self._lines.keys():
                line = self._lines[repo]
                checked.update(line.found if now < line.answered_at + _GOOD_FOR_SECONDS else {})
                if line.silence or (line.asked_at is not None and now >= line.asked_at + PATIENCE_SECONDS):
                    silent[repo] = line.silence or f"the daemon of repo {repo} has yet to answer"
        return checked, silent

    def ask(self, book: Book, to_check: Mapping[str, str]) -> None:
        """Ask about those entries, and after a rest about the ones that are hindered or whose repo is silent."""
        now, entries = self._uptime(), defaultdict(list)
        for claim in book.waiting:
            entries[claim.repo].append(claim)
        with self._lock:
            for repo in self._lines.keys() - entries.keys():
                if self._lines[repo].asked_at is None:
                    del self._lines[repo]
            for repo, waiting in entries.items():
                line, holding = self._lines[repo], frozenset(claim.id for claim in book.holding if claim.repo == repo)
                if holding != line.holding:
                    # A start or an end changes which ports are taken.
                    line.holding, line.found, line.due = holding, {}, line.due if line.silence else 0
                if line.asked_at is None and (doubtful := self._doubtful(line, waiting, to_check.get(repo), now)):
                    line.asked_at, starting = now, [claim for claim in book.holding if claim.state == STARTING]
                    self._spawn(partial(self._check, line, doubtful, starting))

    def next_due(self, book: Book) -> float:
        """Return when the passing of time alone next calls for a turn."""
        now, hindered = self._uptime(), {claim.repo for claim in book.waiting if claim.hindrance}
        with self._lock:
            lines = self._lines.items()
            patience = [
                line.asked_at + PATIENCE_SECONDS
                for repo, line in lines
                if line.asked_at is not None and repo not in book.silent
            ]
            rests = [line.due for repo, line in lines if line.asked_at is None and (line.silence or repo in hindered)]
        return min([*patience, *rests], default=now + _BACK_OFF_SECONDS[-1] * 2)

    def _doubtful(self, line: _Inquiry, waiting: Sequence[Claim], first: str | None, now: float) -> Sequence[Claim]:
        if first:
            # What hinders one often hinders those behind it, and one answer then serves for all.
            rest = waiting[[claim.id for claim in waiting].index(first) :]
            return [claim for claim in rest if not claim.hindrance]
        if now < line.due:
            return []
        return waiting if line.silence else [claim for claim in waiting if claim.hindrance]

    def _check(self, line: _Inquiry, entries: Sequence[Claim], starting: Sequence[Claim]) -> None:
        found, silence = {}, f"the warden failed while it asked repo {entries[0].repo}. See its journal"
        try:
            found, silence = self._engines.check(entries, starting), ""
        except (GpugateError, OSError) as error:
            silence = f"the daemon of repo {entries[0].repo} does not answer: {error}"
        finally:
            with self._lock:
                line.misses = 0 if "" in found.values() else line.misses + 1
                line.asked_at, line.answered_at, line.found, line.silence = None, self._uptime(), found, silence
                line.due = line.answered_at + _BACK_OFF_SECONDS[min(line.misses, len(_BACK_OFF_SECONDS) - 1)]
            self._on_answer()
