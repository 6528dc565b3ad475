"""The phrases that the listing and the fleet's report share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._access.grants import ACTIVE
from .._base.text import counted, table

UNKNOWN = "unknown"
NOTHING = "-"
OUTSIDE = "outside the gate"

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


def printable(text: str) -> str:
    """Keep other people's text on one line, and spell out whatever a terminal would act on."""
    words = " ".join(text.split())
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in words)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    return list(table([[printable(cell) for cell in row] for row in rows]))


def bullets(heading: str, items: Sequence[str]) -> list[str]:
    return [heading, *(f"  - {printable(item)}" for item in items)] if items else []


def paragraphs(*blocks: Sequence[str]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def age(seconds: int) -> str:
    if seconds < 0:
        return "in the future; check the clock"
    return f"{span(seconds)} ago" if seconds else "just now"


def span(seconds: int) -> str:
    return next((counted(seconds // size, unit) for unit, size in _UNITS if seconds >= size), "0 seconds")


def percent(load: int | None) -> str:
    return UNKNOWN if load is None else f"{load}%"


def gibibytes(used_mib: int | None, total_mib: int | None) -> str:
    if used_mib is None:
        return UNKNOWN
    return f"{used_mib / 1024:.1f}" + (f" / {total_mib / 1024:.0f} GiB" if total_mib else " GiB")


def outsider(process: Mapping[str, Any]) -> str:
    whose = process["account"] or (f"container {process['container']}" if process["container"] else UNKNOWN)
    return f"{whose} ({OUTSIDE})"


def idleness(reservation: Mapping[str, Any]) -> str:
    how = "held with no load" if reservation["held"] else "unused"
    return f"{how} for {span(reservation['idle_seconds'])}"


def memory(mebibytes: int | None) -> str:
    return NOTHING if mebibytes is None else f"{mebibytes} MiB"


def condition(card: Mapping[str, Any]) -> str:
    return str(card["state"]).replace("_", " ") + (f", {card['outage']['state']}" if card["outage"] else "")


def loan_terms(grant: Mapping[str, Any]) -> list[str]:
    return [f"{key.replace('_', ' ')} {grant[key]}" for key in ("lent_by", "from") if grant.get(key)]


def grant_terms(grant: Mapping[str, Any]) -> list[str]:
    terms = [grant["state"]] if grant["state"] != ACTIVE else []
    terms += ["exclusive"] if grant["exclusive"] else []
    terms += loan_terms(grant)
    return terms + ([f"until {grant['until']}"] if grant["until"] else [])


def container(holder: Mapping[str, Any]) -> str:
    return f"{holder['container']} (no grant)" if holder["granted"] is False else str(holder["container"])
