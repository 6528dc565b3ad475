"""The duty that looks for news and has it posted. Each post has a thread, so no receiver delays another, or a look."""

from __future__ import annotations

import queue
import socket
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..._base import paths
from ..._base.changes import Changes
from ..._base.codec import DamagedError
from ..._base.duty import Again, Bell, Spawn, fingerprint, in_a_thread
from ..._base.text import counted
from ..._base.times import utc_now
from ..._cards.sample import Sample
from ..._declare.receivers import JOB_ENDED, JOB_EVENTS, JOB_FAILED, JOB_STARTED, Receiver
from ..._declare.stored import NOTIFY_FILE, read_host_config
from ..._declare.variables import NotifySettings
from . import webhook
from .jobs import read_news
from .outbox import NEWS, OUTBOX_FILE, PROBLEM, RESOLVED, Mailbox, Message, Outbox, Told, key_of
from .troubles import LOOKS, Scene, Seen

LOOK_SECONDS = 30.0
# Slack takes one post a second, and Discord thirty a minute.
PACE_SECONDS = 2.0
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 10.0, 600.0
# A post is given up once the receiver has objected to its content this often in a row.
MOST_OBJECTIONS = 5

_UNUSED_SECONDS = 3600.0
# The kernel's word that it killed a job for lack of memory can come this long after the job's end.
_HISTORY_SECONDS = 3.0


@dataclass
class _Courier:
    """What is known of the way to one receiver."""

    is_out: bool = False
    due: float = 0.0
    failures: int = 0
    objections: int = 0
    reason: str = ""


class _Receipt(NamedTuple):
    key: str
    messages: Sequence[Message]
    # How many dropped messages the post told of.
    dropped: int
    failure: webhook.Failure | None


class Notifier:
    def __init__(
        self,
        latest_sample: Callable[[], Sample | None],
        uptime: Callable[[], float] = time.monotonic,
        now: Callable[[], datetime] = utc_now,
        spawn: Spawn = in_a_thread,
    ) -> None:
        self._latest_sample, self._uptime, self._now, self._spawn = latest_sample, uptime, now, spawn
        # It is ahead of the file while the disk is full, which must be told too.
        self._outbox = Outbox()
        # None until the file has been read.
        self._stored: Outbox | None = None
        self._couriers: dict[str, _Courier] = {}
        self._receipts: queue.SimpleQueue[_Receipt] = queue.SimpleQueue()
        self._bell = Bell()
        # By event: since when each subject has been in trouble, and since when each that was told has been out of it.
        self._troubled: dict[str, dict[str, float]] = {}
        self._calm: dict[str, dict[str, float]] = {}
        self._next_look = 0.0
        self._signs: object = None
        self._blind_spots: list[str] = []
        # By repo: how its history was when it was last read, and when to read it again.
        self._histories: dict[str, object] = {}
        self._next_reading: dict[str, float] = {}

    def take_turn(self, changes: Changes) -> Again:
        self._bell.clear()
        settings = _read_settings()
        if settings is None:
            self._outbox, self._stored = Outbox(), None
            changes.remove(paths.OUTBOX)
            return Again(_UNUSED_SECONDS, files=[paths.NOTIFY_CONFIG])
        receivers = {key_of(receiver): receiver for receiver in settings.receivers}
        self._load(changes)
        self._take_receipts()
        self._keep_mailboxes(receivers)
        # A look can take a while, and what was delivered meanwhile would be sent again after a crash.
        self._store(changes)
        self._look(settings, receivers)
        with changes.warning_of("No notifications about jobs are sent for now."):
            self._read_histories(receivers, changes)
        self._store(changes)
        for number, (key, receiver) in enumerate(receivers.items()):
            self._send(key, receiver)
            if reason := self._couriers[key].reason:
                changes.warnings.append(f"Notifications wait, since the receiver gpugate_notify[{number}] {reason}")
        changes.warnings += self._blind_spots
        resting = (courier.due for key, courier in self._couriers.items() if self._has_work(key))
        seconds = min([self._next_look, *self._next_reading.values(), *resting]) - self._uptime()
        return Again(seconds, files=_signs(), readable=[self._bell])

    def _load(self, changes: Changes) -> None:
        if self._stored is None:
            try:
                self._outbox = self._stored = OUTBOX_FILE.read(paths.OUTBOX) or Outbox()
            except DamagedError as error:
                self._outbox = self._stored = Outbox()
                changes.warnings.append(str(error))

    def _store(self, changes: Changes) -> None:
        # Writing would make a folder that is missing, and `cp -a` would put the copy that is being restored inside it.
        if self._outbox != self._stored and paths.STATE_DIR.exists():
            with changes.warning_of("Notifications go out, but a restart of the warden may lose or repeat some."):
                OUTBOX_FILE.write(paths.OUTBOX, self._outbox)
                self._stored = self._outbox

    def _put(self, key: str, mailbox: Mailbox) -> None:
        self._outbox = replace(self._outbox, mailboxes={**self._outbox.mailboxes, key: mailbox})

    def _keep_mailboxes(self, receivers: Mapping[str, Receiver]) -> None:
        """A new receiver is greeted, so that the operator sees at once whether its URL works."""
        mailboxes = {}
        for key, receiver in receivers.items():
            hello = Message("hello", NEWS, self._now(), f"gpugate tells of these here: {', '.join(receiver.events)}.")
            mailbox = self._outbox.mailboxes.get(key) or Mailbox().with_messages([hello])
            mailboxes[key] = replace(
                mailbox, told={e: told for e, told in mailbox.told.items() if e in receiver.events}
            )
        self._outbox = replace(self._outbox, mailboxes=mailboxes)
        self._couriers = {key: self._couriers.get(key) or _Courier() for key in receivers}

    def _look(self, settings: NotifySettings, receivers: Mapping[str, Receiver]) -> None:
        signs, uptime, sample = fingerprint(_signs()), self._uptime(), self._latest_sample()
        if uptime < self._next_look and signs == self._signs:
            return
        self._signs, self._next_look = signs, uptime + LOOK_SECONDS
        looking = Changes(check_mode=False)
        for event, look in LOOKS.items():
            if keys := [key for key, receiver in receivers.items() if event in receiver.events]:
                told = {subject for key in keys for subject in self._outbox.mailboxes[key].told.get(event, ())}
                with looking.warning_of(f"No notifications of {event} are sent for now."):
                    fresh = sample if sample and not sample.is_stale() else None
                    seen = look(Scene(read_host_config(), settings, fresh, self._now()), told)
                    self._time(event, seen, told, uptime)
                    for key in keys:
                        self._tell(key, event, seen, uptime)
        self._blind_spots = looking.warnings

    def _time(self, event: str, seen: Seen, told: Collection[str], uptime: float) -> None:
        calm = [subject for subject in told if subject not in seen.troubles and subject not in seen.unknown]
        for clocks, subjects in ((self._troubled, seen.troubles), (self._calm, calm)):
            clocks[event] = {subject: clocks.get(event, {}).get(subject, uptime) for subject in subjects}

    def _tell(self, key: str, event: str, seen: Seen, uptime: float) -> None:
        mailbox, now, messages = self._outbox.mailboxes[key], self._now(), []
        told, state = dict(mailbox.told.get(event, {})), NEWS if event in JOB_EVENTS else PROBLEM
        for subject, since in self._calm[event].items():
            if subject in told and uptime - since >= told[subject].calm_seconds:
                was = told.pop(subject)
                if text := seen.endings.get(subject, was.ending):
                    messages.append(Message(event, RESOLVED, now, text, subject, was.repo))
        for subject, each in sorted(seen.troubles.items()):
            if subject not in told and uptime - self._troubled[event][subject] >= each.after_seconds:
                told[subject] = Told(each.ending, each.calm_seconds, each.repo)
                messages.append(Message(event, state, now, each.text, subject, each.repo, each.container, each.account))
        self._put(key, replace(mailbox, told={**mailbox.told, event: told}).with_messages(messages))

    def _read_histories(self, receivers: Mapping[str, Receiver], changes: Changes) -> None:
        """An append is no sign to the runner, so it is the turn of the next look that finds one."""
        is_wanted = any({JOB_STARTED, JOB_ENDED, JOB_FAILED} & set(each.events) for each in receivers.values())
        repos, uptime = read_host_config().repos if is_wanted else {}, self._uptime()
        bookmarks = {repo: bookmark for repo, bookmark in self._outbox.bookmarks.items() if repo in repos}
        self._outbox, waiting = replace(self._outbox, bookmarks=bookmarks), {}
        for repo in repos:
            signs = fingerprint(paths.history_files(repo))
            due = self._next_reading.get(repo, uptime + _HISTORY_SECONDS) if repo in bookmarks else uptime
            if repo in bookmarks and signs == self._histories.get(repo):
                continue
            if uptime < due:
                waiting[repo] = due
                continue
            with changes.warning_of(f"No notifications about the jobs of repo {repo} are sent for now."):
                messages, bookmark = read_news(repo, bookmarks.get(repo))
                for key, receiver in receivers.items():
                    wanted = [message for message in messages if message.event in receiver.events]
                    self._put(key, self._outbox.mailboxes[key].with_messages(wanted))
                self._outbox = replace(self._outbox, bookmarks={**self._outbox.bookmarks, repo: bookmark})
                self._histories[repo] = signs
        self._next_reading = waiting

    def _has_work(self, key: str) -> bool:
        return bool(self._outbox.mailboxes[key].backlog) and not self._couriers[key].is_out

    def _send(self, key: str, receiver: Receiver) -> None:
        courier, mailbox, host = self._couriers[key], self._outbox.mailboxes[key], socket.gethostname()
        if not self._has_work(key) or self._uptime() < courier.due:
            return
        loss = f"{counted(mailbox.dropped, 'message')} could not be delivered here, and had to be given up."
        notice = [Message("dropped", NEWS, self._now(), loss)] if mailbox.dropped else []
        messages = webhook.as_many_as_fit(host, [*notice, *mailbox.backlog])
        receipt = _Receipt(key, messages, mailbox.dropped, None)
        self._spawn(partial(self._deliver, receiver, webhook.body_of(host, messages), receipt))
        courier.is_out = True

    def _deliver(self, receiver: Receiver, body: bytes, receipt: _Receipt) -> None:
        failure: webhook.Failure | None = webhook.Failure("got no post, for a fault of gpugate's. Report this.")
        try:
            failure = webhook.post(receiver, body)
        finally:
            self._receipts.put(receipt._replace(failure=failure))
            self._bell.ring()

    def _take_receipts(self) -> None:
        while not self._receipts.empty():
            key, messages, dropped, failure = self._receipts.get()
            courier, mailbox = self._couriers.get(key), self._outbox.mailboxes.get(key)
            if courier is None or mailbox is None:
                self._couriers.pop(key, None)
                continue
            rest = mailbox.without(messages)
            removed = len(mailbox.backlog) - len(rest.backlog)
            if failure is None:
                # Some may have been pushed out of the backlog while they were on their way.
                arrived = sum(bool(message.id) for message in messages) - removed
                self._put(key, replace(rest, dropped=max(0, rest.dropped - dropped - arrived)))
                self._couriers[key] = _Courier(due=self._uptime() + PACE_SECONDS)
                continue
            pause = max(FIRST_RETRY_SECONDS * 2 ** min(courier.failures, 10), failure.wait_seconds)
            courier.is_out, courier.due = False, self._uptime() + min(pause, LAST_RETRY_SECONDS)
            courier.failures, courier.reason = courier.failures + 1, failure.reason
            courier.objections = courier.objections + 1 if failure.is_about_content else 0
            if courier.objections == MOST_OBJECTIONS:
                self._put(key, replace(rest, dropped=rest.dropped + removed))
                courier.objections = 0


def _read_settings() -> NotifySettings | None:
    try:
        return NOTIFY_FILE.read(paths.NOTIFY_CONFIG)
    except DamagedError as error:
        # Its own words may quote the file.
        raise DamagedError(error.path, "cannot be used, so no notifications are sent. Run site.yml.") from None


def _signs() -> list[Path]:
    """A change of one of these calls for a look at once."""
    return [paths.NOTIFY_CONFIG, paths.HOST_CONFIG, paths.HEALTH]
