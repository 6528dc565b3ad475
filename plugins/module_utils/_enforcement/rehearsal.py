"""Check mode: the same rounds as a real run, taken on a copy of what the host showed."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from .._grants.holders import Holder
from .._grants.pool.terms import Terms
from .._grants.stops import Stop
from .._grants.store import Store
from .fence import SetFence
from .host import Host
from .situation import Situation


class Rehearsal(Host):
    def __init__(self, host: Host) -> None:
        super().__init__(host.account)
        self._situation = host.look()

    def lock(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def look(self) -> Situation:
        return self._situation

    def record(self, old: Store, new: Store) -> None:
        self._situation = replace(self._situation, store=new)

    def record_terms(self, terms: Terms) -> None:
        self._situation = replace(self._situation, terms=terms)

    def set_fence(self, step: SetFence) -> None:
        self._situation = replace(self._situation, fences={**self._situation.fences, step.repo: step.rules})

    def note_stops(self, stops: Sequence[Stop]) -> list[Stop]:
        return list(stops)

    def log_stops(self) -> None:
        """A rehearsal has noted none."""

    def stop(self, stops: Sequence[Stop]) -> list[Holder]:
        ended = [stop.holder for stop in stops]
        self._situation = replace(self._situation, holders=[h for h in self._situation.holders if h not in ended])
        return ended

    def is_set_up(self, repo: str) -> bool:
        """A real run of site.yml would have set it up by now."""
        return True
