"""Running duties. It owns their timing, retries and logging, and none of them can stall another."""

from __future__ import annotations

import logging
import queue
import select
import threading
import time
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

from .._base.changes import Changes
from .._base.duty import Again, Bell, Duty
from .._base.errors import GpugateError
from .._system.inotify import Inotify

log = logging.getLogger(__name__)

# After each failure in a row. The last stands for all that follow.
_BACK_OFF_SECONDS = (1.0, 2.0, 5.0, 10.0)
_LONGEST_SLEEP_SECONDS = 3600.0
# Without inotify, a duty that watches something looks for itself.
_BLIND_SECONDS = 1.0


@dataclass(eq=False)
class _Post:
    name: str
    duty: Duty
    due: float = 0.0
    is_running: bool = False
    is_dismissed: bool = False
    again: Again = field(default_factory=lambda: Again(0))
    # Each watch's number, with the name of an entry or None for any.
    watches: set[tuple[int, str | None]] = field(default_factory=set)
    failures: int = 0
    said: list[str] = field(default_factory=list)


class Runner:
    def __init__(self) -> None:
        self._posts: dict[str, _Post] = {}
        self._inotify, self._bell = Inotify(), Bell()
        # Other threads leave all changes to the runner's own.
        self._errands: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def keep(self, duties: Mapping[str, Duty]) -> None:
        for name, duty in duties.items():
            self._soon(partial(self._posts.setdefault, name, _Post(name, duty)))

    def dismiss(self, names: Collection[str]) -> None:
        for name in names:
            self._soon(partial(self._dismiss, name))

    def run_once(self, longest_seconds: float = _LONGEST_SLEEP_SECONDS) -> None:
        """Start the turns that are due, and sleep until another may be."""
        self._bell.clear()
        while not self._errands.empty():
            self._errands.get()()
        now = time.monotonic()
        for post in self._posts.values():
            if post.due <= now and not post.is_running:
                post.is_running, post.due = True, float("inf")
                threading.Thread(target=self._take_turn, args=(post,), name=post.name, daemon=True).start()
        resting = [post for post in self._posts.values() if not post.is_running]
        self._sleep(resting, min([longest_seconds, *(post.due - now for post in resting)]))

    def _sleep(self, resting: list[_Post], seconds: float) -> None:
        readers = {each.fileno(): post for post in resting if not post.failures for each in post.again.readable}
        poll = select.poll()
        for descriptor in (self._bell.fileno(), self._inotify.descriptor, *readers):
            if descriptor >= 0:
                poll.register(descriptor, select.POLLIN)
        for descriptor, _event in poll.poll(seconds * 1000):
            if descriptor == self._inotify.descriptor:
                self._wake_watchers(set(self._inotify.events()))
            elif descriptor in readers:
                readers[descriptor].due = 0

    def _wake_watchers(self, events: set[tuple[int, str]]) -> None:
        """A duty whose turn is under way gets another, since it may have looked already."""
        touched = {*events, *((number, None) for number, _name in events)}
        gone = {number for number, name in events if not name}
        for post in self._posts.values():
            # The number -1 says that events were lost. A duty that fails may be the cause of its own events.
            is_touched = post.watches & touched or any({number, -1} & gone for number, _name in post.watches)
            if is_touched and not post.failures:
                post.due = 0

    def _take_turn(self, post: _Post) -> None:
        changes, again = Changes(check_mode=False), None
        try:
            again = post.duty(changes)
        except (GpugateError, OSError) as error:
            changes.warnings.append(str(error))
        except Exception:
            changes.warnings.append(f"The warden's duty {post.name} failed. Report this.\n{traceback.format_exc()}")
        for warning in changes.warnings:
            if warning not in post.said:
                log.warning("%s", warning)
        if changes.actions and again:
            log.info("%s: %s.", post.name, "; ".join(changes.actions))
        post.said = changes.warnings
        self._soon(partial(self._rest, post, again))

    def _rest(self, post: _Post, again: Again | None) -> None:
        post.is_running = False
        if again is None:
            post.due = time.monotonic() + _BACK_OFF_SECONDS[min(post.failures, len(_BACK_OFF_SECONDS) - 1)]
            post.failures += 1
        elif not post.is_dismissed:
            post.again, post.failures, before = again, 0, post.watches
            wanted = [*((each, None) for each in again.folders), *((each.parent, each.name) for each in again.files)]
            numbers = {folder: self._inotify.watch(folder) for folder in {folder for folder, _name in wanted}}
            post.watches = {(number, name) for folder, name in wanted if (number := numbers[folder]) is not None}
            self._forget(before - post.watches)
            is_blind = wanted and self._inotify.descriptor < 0
            seconds = min(again.seconds, _BLIND_SECONDS) if is_blind else again.seconds
            # What happened between the duty's look and a new watch has gone unseen.
            post.due = 0 if post.watches - before else min(post.due, time.monotonic() + seconds)

    def _dismiss(self, name: str) -> None:
        if post := self._posts.pop(name, None):
            post.is_dismissed = True
            self._forget(post.watches)

    def _forget(self, watches: set[tuple[int, str | None]]) -> None:
        if watches:
            kept = {number for post in self._posts.values() for number, _name in post.watches}
            for number in {number for number, _name in watches} - kept:
                self._inotify.forget(number)

    def _soon(self, errand: Callable[[], object]) -> None:
        self._errands.put(errand)
        self._bell.ring()
