"""The fleet's report for a terminal: one table for all hosts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from ...module_utils._report import wording
from ...module_utils._report.bypass import EVERYONE
from ...module_utils._report.cards import Record, on_no_card, outsiders
from ...module_utils._report.pool import claim_text, summary
from ...module_utils._report.wording import NOTHING, UNKNOWN
from .use import idle_reservations, use_gaps, use_heading, use_tables

_COLUMNS = ("HOST", "CARD", "NAME", "HEALTH", "GRANTS", "IN USE BY", "LOAD")
_UUID = re.compile(r"(=(?:GPU|MIG)-[0-9a-f]{8})-[0-9a-f-]{27}$")


def as_text(document: Record) -> str:
    hosts = document["hosts"]
    if not hosts:
        return "There are no hosts in the group gpu_hosts. Check the group's name, and the -i and --limit options.\n"
    problems = [f"{host['name']}: {problem}" for host in hosts for problem in host["problems"]]
    bypass = [f"{host['name']}: {_bypasser(entry)}" for host in hosts for entry in host["bypass"]]
    idle = [f"{e['host']}: {e['device']} of repo {e['repo']}, {e['text']}" for e in idle_reservations(document)]
    pools = [f"{host['name']}: {line}" for host in hosts if host["pool"] for line in _pool(host["pool"])]
    heading = use_heading(document)
    return wording.paragraphs(
        wording.aligned([_COLUMNS, *(row for host in hosts for row in _rows(host))]),
        [f"Card-hours {heading}"] if heading else [],
        *map(_use, use_tables(document)),
        wording.bullets("Left out of the card-hours:", use_gaps(document)),
        wording.bullets("Pools:", pools),
        wording.bullets("Reservations that sit idle:", idle),
        wording.bullets("Problems:", problems) or ["Problems: none"],
        wording.bullets("Accounts that can bypass the gate, besides root:", bypass),
    )


def _use(table: Record) -> list[str]:
    rows = [[row["name"], row["held"], row["busy"]] for row in table["rows"]]
    return wording.aligned([[table["by"].upper(), "HELD", "BUSY"], *rows])


def _pool(pool: Record) -> list[str]:
    return [summary(pool), *map(claim_text, pool["claims"])]


def _bypasser(entry: Record) -> str:
    account = "every account" if entry["account"] == EVERYONE else entry["account"]
    return f"{account}, through {'; '.join(entry['through'])}"


def _rows(host: Record) -> Iterator[Sequence[str]]:
    for card in host["cards"]:
        yield from _lines(
            host, [card["id"], card["name"], wording.condition(card)], card["grants"], card["holders"], card
        )
    grants, holders = on_no_card(host, "grants"), on_no_card(host, "holders")
    if "cards" in host["unknown"]:
        yield from _lines(host, [UNKNOWN] * 3, grants, holders)
    elif grants or holders or not host["cards"]:
        yield from _lines(host, [NOTHING, "other devices" if host["cards"] else "no GPU", NOTHING], grants, holders)


def _lines(
    host: Record, names: list[str], grants: list[Record], holders: list[Record], card: Record | None = None
) -> Iterator[Sequence[str]]:
    """Each grant and each container has a line, and each line names its host and card for grep."""
    granted = [_grant(grant) for grant in grants] or [UNKNOWN if "grants" in host["unknown"] else NOTHING]
    used = [f"{holder['repo']}/{wording.container(holder)}" for holder in holders]
    used += dict.fromkeys(map(wording.outsider, outsiders(card))) if card else ()
    load = wording.percent(card["load"]["percent"]) if card else names[0]
    used = used or [UNKNOWN if "holders" in host["unknown"] else NOTHING]
    for position, cells in enumerate(zip_longest(granted, used, [load], fillvalue="")):
        yield [host["name"], *([names[0], "", ""] if position else names), *cells]


def _grant(grant: Record) -> str:
    terms = ", ".join(wording.grant_terms(grant))
    # One whole UUID would widen every line past a terminal's edge.
    device = _UUID.sub(r"\1...", grant["device"])
    return f"{grant['repo']}: {device}" + (f" ({terms})" if terms else "")
