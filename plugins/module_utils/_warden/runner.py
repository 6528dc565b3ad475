"""Running duties. It owns their timing, retries and logging, and none of them can stall another."""

from __future__ import annotations

import logging
import os
import queue
import select
import time
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

from .._base.changes import Changes
from .._base.duty import Again, Bell, Duty, Spawn, in_a_thread
from .._base.errors import GpugateError
from .._system.inotify import Inotify, Watch

log = logging.getLogger(__name__)

# After each failure in a row. The last stands for all that follow.
_BACK_OFF_SECONDS = (1.0, 2.0, 5.0, 10.0)
_LONGEST_SLEEP_SECONDS = 3600.0
# Where the kernel has no watch left to give, a duty looks for itself.
_BLIND_SECONDS = 1.0


@dataclass(eq=False)
class _Post:
    name: str
    duty: Duty
    due: float = 0.0
    is_running: bool = False
    # Something that it waits for has happened since its last turn began.
    is_called: bool = False
    again: Again = field(default_factory=lambda: Again(0))
    watches: set[Watch] = field(default_factory=set)
    failures: int = 0
    said: list[str] = field(default_factory=list)


class Runner:
    def __init__(self, clock: Callable[[], float] = time.monotonic, spawn: Spawn = in_a_thread) -> None:
        self._clock, self._spawn = clock, spawn
        self._posts: dict[str, _Post] = {}
        self._inotify, self._bell = Inotify(), Bell()
        # Other threads leave all changes to the runner's own, which touches no path, since that could block.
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
        now = self._clock()
        for post in self._posts.values():
            if post.due <= now and not post.is_running:
                self._begin(post)
        resting = [post for post in self._posts.values() if not post.is_running]
        self._sleep(resting, min([now + longest_seconds, *(post.due for post in resting)]) - now)

    def _begin(self, post: _Post) -> None:
        post.is_running, post.is_called, post.due = True, False, float("inf")
        try:
            self._spawn(partial(self._take_turn, post))
        except RuntimeError as error:
            _say(post, [f"The warden cannot start its duty {post.name}: {error}."])
            self._back_off(post)

    def _sleep(self, resting: list[_Post], seconds: float) -> None:
        listening = (post for post in resting if post.again.readable and not (post.failures or post.is_called))
        readers = [(each.fileno(), post) for post in listening for each in post.again.readable]
        poll = select.poll()
        for descriptor in (self._bell.fileno(), self._inotify.descriptor, *(each for each, _post in readers)):
            if descriptor >= 0:
                poll.register(descriptor, select.POLLIN)
        ready = dict(poll.poll(seconds * 1000))
        for descriptor, post in readers:
            if descriptor in ready:
                self._call(post)
        if self._inotify.descriptor in ready:
            self._call_watchers(set(self._inotify.events()))

    def _call_watchers(self, events: set[tuple[int, str]]) -> None:
        touched = {*events, *((number, None) for number, _name in events)}
        # The number -1 says that events were lost.
        wholly = {number for number, name in events if not name}
        for post in self._posts.values():
            if not post.watches.isdisjoint(touched) or (wholly and any({n, -1} & wholly for n, _ in post.watches)):
                self._call(post)

    def _call(self, post: _Post) -> None:
        """One whose turn is under way gets another, since it may have looked already."""
        post.is_called = True
        # One that fails may be the cause of its own events.
        if not post.failures:
            post.due = min(post.due, self._clock() + post.again.settle_seconds)

    def _take_turn(self, post: _Post) -> None:
        changes, ending = Changes(check_mode=False), partial(self._back_off, post)
        try:
            again = post.duty(changes)
            wanted = [*((str(each), None) for each in again.folders), *map(os.path.split, again.files)]
            ending = partial(self._rest, post, again, {self._inotify.watch(*each) for each in wanted})
            if changes.actions:
                log.info("%s: %s.", post.name, "; ".join(changes.actions))
        except (GpugateError, OSError) as error:
            changes.warnings.append(str(error))
        except Exception:
            changes.warnings.append(f"The warden's duty {post.name} failed. Report this.\n{traceback.format_exc()}")
        _say(post, changes.warnings)
        self._soon(ending)

    def _back_off(self, post: _Post) -> None:
        post.due = self._clock() + _BACK_OFF_SECONDS[min(post.failures, len(_BACK_OFF_SECONDS) - 1)]
        post.is_running, post.failures = False, post.failures + 1

    def _rest(self, post: _Post, again: Again, watches: set[Watch | None]) -> None:
        before, post.watches = post.watches, set(filter(None, watches))
        post.is_running, post.again, post.failures = False, again, 0
        seconds = min(again.seconds, _BLIND_SECONDS) if None in watches else again.seconds
        post.due = min(post.due, self._clock() + seconds)
        # What happened between the duty's look and a new watch has gone unseen.
        if post.is_called or post.watches - before:
            self._call(post)
        is_dismissed = self._posts.get(post.name) is not post
        self._forget(post.watches if is_dismissed else before - post.watches)

    def _dismiss(self, name: str) -> None:
        if post := self._posts.pop(name, None):
            self._forget(post.watches)

    def _forget(self, watches: set[Watch]) -> None:
        if watches:
            kept = {watch.number for post in self._posts.values() for watch in post.watches}
            for number in {watch.number for watch in watches} - kept:
                self._inotify.forget(number)

    def _soon(self, errand: Callable[[], object]) -> None:
        self._errands.put(errand)
        self._bell.ring()


def _say(post: _Post, warnings: list[str]) -> None:
    for warning in dict.fromkeys(warnings):
        if warning not in post.said:
            log.warning("%s", warning)
    post.said = warnings
