"""The webhooks of gpugate_notify, and their events. Whoever has a URL can post, so no error shows one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from .._base.glossary import Glossary
from .._base.text import MASK
from . import values
from .findings import Findings, meant, read_keys
from .values import DeclarationError

DEFAULT_EVENTS: Glossary[str] = Glossary()
CARD_UNHEALTHY = DEFAULT_EVENTS.define(
    "card_unhealthy",
    "A card is unhealthy or lost, or for 5 minutes it has been missing or without a working driver while `driver.yml` "
    "is not running. It is over when the driver reports the card well, or the card has left the inventory.",
)
HANDOVER_WAITS = DEFAULT_EVENTS.define(
    "handover_waits", "A card has waited 10 minutes for another repo's jobs to leave it. The message names them."
)
LONG_WAIT = DEFAULT_EVENTS.define(
    "long_wait", "A job has been in the queue for `gpugate_notify_wait_time`. All of a repo's jobs share one message."
)
IDLE_RESERVATION = DEFAULT_EVENTS.define(
    "idle_reservation", "A reserved card has been idle for `gpugate_notify_idle_time`."
)
DISK_FULL = DEFAULT_EVENTS.define(
    "disk_full",
    "90% of the space or the inodes are used in the data root, `/var/lib/gpugate`, `/run`, a repo's folder or its "
    "`limits.disk`. It is over below 85%.",
)
UNIT_FAILED = DEFAULT_EVENTS.define(
    "unit_failed", "A `gpugate-*` unit has been failing for a minute. It is over after two good minutes."
)

JOB_EVENTS: Glossary[str] = Glossary()
JOB_STARTED = JOB_EVENTS.define("job_started", "A container starts, or its restart policy starts it again.")
JOB_ENDED = JOB_EVENTS.define("job_ended", "A container exits with 0, or a member or root stops it.")
JOB_FAILED = JOB_EVENTS.define(
    "job_failed",
    "A container exits with another code, runs out of memory, is stopped by gpugate or a reboot, or cannot start.",
)
TIME_LIMIT = JOB_EVENTS.define(
    "time_limit", "A job in the pool has an hour left, or a quarter of its time if that is less."
)

EVENTS = (*DEFAULT_EVENTS, *JOB_EVENTS)

_GROUPS = {"default": tuple(DEFAULT_EVENTS), "jobs": tuple(JOB_EVENTS)}
_MOST_RECEIVERS = 10
# No quote or backslash: Ansible would escape one, and then not know the URL for the secret that it is to hide.
_URL_CHARACTER = r"[!#-&(-\[\]-~]"
_SERVER = r"(?:[A-Za-z0-9_-]{1,63}(?:\.[A-Za-z0-9_-]{1,63})*\.?|\[[0-9A-Fa-f:]+\])(?::(?P<port>[0-9]{1,5}))?"


@dataclass(frozen=True, repr=False)
class Receiver:
    url: str
    events: tuple[str, ...] = tuple(DEFAULT_EVENTS)
    proxy: str = ""


def gather_receivers(value: object, where: str, findings: Findings) -> tuple[Receiver, ...]:
    if not isinstance(value, (list, tuple)):
        findings.refuse(where, "expected a list. Start each receiver with a dash, like `- url: https://...`.")
        return ()
    if len(value) > _MOST_RECEIVERS:
        findings.refuse(where, f"has {len(value)} receivers. Keep at most {_MOST_RECEIVERS}.")
        return ()
    receivers = findings.each(value, where, _receiver)
    if len({receiver.url for receiver in receivers}) < len(receivers):
        findings.refuse(where, "two entries have the same url. Keep one, with the events of both.")
    return receivers


def _receiver(value: object, where: str) -> Receiver:
    if not isinstance(value, Mapping):
        raise DeclarationError(where, "expected `key: value` lines, like `- url: https://...`.")
    findings = Findings()
    # An unknown key is repeated in its error, and may be a URL.
    shown = {key if _is_a_word(key) else MASK: entry for key, entry in value.items()}
    keys = read_keys(shown, where, ("url", "events", "proxy"), findings) or {}
    url = findings.attempt(_webhook, keys.get("url"), f"{where}.url")
    proxy = findings.attempt(_proxy, keys["proxy"], f"{where}.proxy") if keys.get("proxy") else ""
    groups = findings.each(values.entries(keys.get("events", "default")), f"{where}.events", _events)
    if not (groups or findings.mistakes):
        findings.refuse(f"{where}.events", "is empty. Name some, or leave the key out for those that need an operator.")
    findings.raise_mistakes()
    return Receiver(url or "", tuple(event for event in EVENTS if any(event in each for each in groups)), proxy or "")


def _is_a_word(value: object) -> bool:
    return re.fullmatch(r"[A-Za-z_ -]{1,20}", str(value)) is not None


def _webhook(value: object, where: str) -> str:
    advice = "Paste the webhook's whole address, from https:// on, with no spaces, quotes or password before the host."
    return _address(rf"https?://{_SERVER}(?:[/?]{_URL_CHARACTER}{{0,2000}})?", value, where, advice)


def _proxy(value: object, where: str) -> str:
    return _address(rf"http://{_SERVER}/?", value, where, "Write it like http://proxy.example:3128, with no password.")


def _address(pattern: str, value: object, where: str, advice: str) -> str:
    found = re.fullmatch(pattern, str(value).strip())
    if not found or not 0 < int(found["port"] or 1) < 2**16:
        raise DeclarationError(where, f"is {'not a URL that can be used' if value else 'missing'}. {advice}")
    return found[0]


def _events(value: object, where: str) -> tuple[str, ...]:
    word, known = re.sub("[ -]", "_", str(value).strip().lower()), (*EVENTS, *_GROUPS)
    if word in known:
        return _GROUPS.get(word, (word,))
    cure = f"Did you mean {proper}?" if (proper := meant(word[:40], known)) else f"Use one of: {', '.join(known)}."
    raise DeclarationError(where, f"{repr(value) if _is_a_word(value) else 'that'} is no event. {cure}")
