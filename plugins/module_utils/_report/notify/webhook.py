"""One post, in a form that Slack, Mattermost and Discord each accept. No error here repeats any part of the URL."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
import ssl
import threading
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple
from urllib.parse import urlsplit

from ..._base.times import format_time
from ..._declare.receivers import Receiver
from .outbox import NEWS, PROBLEM, RESOLVED, Message

ANSWER_SECONDS = 30.0

_FORMAT = 1
# Discord takes 2000 characters, and the others more.
_MOST_BYTES = 1900
_HEADINGS = {PROBLEM: "Problem", RESOLVED: "Resolved", NEWS: "News"}
# A backtick would end the code span. Slack and Mattermost act on the others even inside one.
_DISARMED = str.maketrans(
    {
        "`": "'",
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "@": "\N{FULLWIDTH COMMERCIAL AT}",
    }
)
_DISCORD_SUPPRESS_EMBEDS = 4
_HEADERS = {"Content-Type": "application/json", "User-Agent": "gpugate"}


class Failure(NamedTuple):
    # Completes "The receiver ...".
    reason: str
    # How long the receiver asks to be left alone.
    wait_seconds: int = 0
    # It objects to what the post holds, so the same post would fail for ever.
    is_about_content: bool = False


def _line(host: str, message: Message) -> str:
    words = f"{host} {format_time(message.time)}: {message.text}".translate(_DISARMED)
    return f"{_HEADINGS[message.state]}: `{words}`"


def as_many_as_fit(host: str, messages: Sequence[Message]) -> Sequence[Message]:
    size = 0
    for count, message in enumerate(messages):
        size += len(_line(host, message).encode()) + 1
        if count and size > _MOST_BYTES:
            return messages[:count]
    return messages


def body_of(host: str, messages: Sequence[Message]) -> bytes:
    """Slack and Mattermost read `text`, Discord reads `content`, and `gpugate` is for programs."""
    text = "\n".join(_line(host, message) for message in messages)
    events = [{**asdict(message), "time": format_time(message.time)} for message in messages]
    for_slack = {"text": text, "unfurl_links": False, "unfurl_media": False}
    for_discord = {"content": text, "allowed_mentions": {"parse": []}, "flags": _DISCORD_SUPPRESS_EMBEDS}
    own = {"format": _FORMAT, "host": host, "events": events}
    return json.dumps({**for_slack, **for_discord, "gpugate": own}).encode()


def post(receiver: Receiver, body: bytes) -> Failure | None:
    """It follows no redirect, which could lead anywhere, and reads no more of the answer than its head."""
    try:
        status, wait = _exchange(receiver, body)
    except ssl.SSLCertVerificationError:
        return Failure("has a certificate that this host does not trust for its name. Add its CA to the host's.")
    except (OSError, http.client.HTTPException, ValueError) as error:
        cause = getattr(error, "strerror", None) or f"no HTTP answer within {ANSWER_SECONDS:g} s"
        return Failure(f"cannot be reached ({cause}). Check that it is up, and its url and proxy.")
    if 200 <= status < 300:
        return None
    cure = "It is tried again." if status == 429 or status >= 500 else "Check its url: the webhook may have gone."
    seconds = int(wait) if wait.isascii() and wait.isdigit() and len(wait) < 10 else 0
    return Failure(f"answers with HTTP status {status}. {cure}", seconds, status in (400, 413, 422))


def _exchange(receiver: Receiver, body: bytes) -> tuple[int, str]:
    url, proxy = urlsplit(receiver.url), urlsplit(receiver.proxy)
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    server = url.hostname or "", url.port or kind.default_port
    target = (url.path or "/") + (f"?{url.query}" if url.query else "")
    connection = kind(*((proxy.hostname, proxy.port or 80) if proxy.hostname else server), timeout=ANSWER_SECONDS)
    if proxy.hostname and url.scheme == "https":
        connection.set_tunnel(*server)
    elif proxy.hostname:
        target = f"http://{url.netloc}{target}"

    def hang_up() -> None:
        with contextlib.suppress(AttributeError, OSError):
            socket.socket.shutdown(connection.sock, socket.SHUT_RDWR)

    # The socket's own timeout starts anew with each byte.
    timer = threading.Timer(ANSWER_SECONDS, hang_up)
    timer.daemon = True
    timer.start()
    try:
        connection.request("POST", target, body, _HEADERS)
        with connection.getresponse() as answer:
            return answer.status, answer.getheader("Retry-After", "")
    finally:
        timer.cancel()
        connection.close()
