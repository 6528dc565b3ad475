"""What each receiver has been told and is still owed. In one file, noting a thing and queueing it are one step."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from ..._base.codec import Codec, Sparse
from ..._base.text import excerpt
from ..._declare.receivers import JOB_EVENTS, Receiver
from ..wording import printable

PROBLEM, RESOLVED, NEWS = "problem", "resolved", "news"

# For each receiver.
LONGEST_BACKLOG = 500
LONGEST_TEXT = 600


@dataclass(frozen=True)
class Message(Sparse):
    event: str
    state: str
    time: datetime
    text: str
    # What it is about. A problem and its end have the same.
    subject: str = ""
    repo: str = ""
    container: str = ""
    account: str = ""
    # It gets one as it is queued.
    id: str = ""


class Told(NamedTuple):
    ending: str
    calm_seconds: float
    repo: str


@dataclass(frozen=True)
class Mailbox:
    # The troubles whose beginning has been queued and whose end has not, by event and subject.
    told: Mapping[str, Mapping[str, Told]] = field(default_factory=dict)
    backlog: tuple[Message, ...] = ()
    # How many were given up, of which the receiver has yet to hear.
    dropped: int = 0

    def with_messages(self, messages: Sequence[Message]) -> Mailbox:
        """A full backlog gives up its oldest news of jobs first, so that no sweep can push out a sick card."""
        backlog = [*self.backlog, *map(_as_queued, messages)]
        excess = max(0, len(backlog) - LONGEST_BACKLOG)
        lost = {each.id for each in sorted(backlog, key=lambda each: each.event not in JOB_EVENTS)[:excess]}
        kept = tuple(message for message in backlog if message.id not in lost)
        return replace(self, backlog=kept, dropped=self.dropped + excess)

    def without(self, messages: Sequence[Message]) -> Mailbox:
        ids = {message.id for message in messages}
        return replace(self, backlog=tuple(message for message in self.backlog if message.id not in ids))


def _as_queued(message: Message) -> Message:
    # An engine's error may repeat a job's command, password and all.
    return replace(message, text=excerpt(printable(message.text), LONGEST_TEXT), id=uuid.uuid4().hex)


class Bookmark(NamedTuple):
    file: str
    offset: int


@dataclass(frozen=True)
class Outbox:
    # By `key_of`.
    mailboxes: Mapping[str, Mailbox] = field(default_factory=dict)
    # How far each repo's history has been read.
    bookmarks: Mapping[str, Bookmark] = field(default_factory=dict)


OUTBOX_FILE = Codec(
    Outbox, 1, "The warden starts it anew, so problems that still exist are reported again.", 0o600, compact=True
)


def key_of(receiver: Receiver) -> str:
    """The URL itself stays out of /var/lib/gpugate, which the gates can see."""
    return hashlib.sha256(receiver.url.encode()).hexdigest()[:16]
