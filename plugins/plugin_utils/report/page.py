"""The fleet's report as the HTML page lays it out: totals, all cards at a glance, and a grid for each host."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from ...module_utils._access.grants import ACTIVE, EXPIRED
from ...module_utils._base.text import counted
from ...module_utils._cards.gpu import OK, UNHEALTHY
from ...module_utils._declare.grants import POOL
from ...module_utils._report import wording
from ...module_utils._report.cards import Record, on_no_card, outsiders
from ...module_utils._report.pool import manner, summary
from .use import idle_reservations, use_chart, use_gaps, use_heading, use_tables


def as_page(document: Record) -> Record:
    hosts = document["hosts"]
    page = {
        "generated_at": document["generated_at"],
        "totals": _totals(hosts),
        "queue": _queue(hosts),
        "use_heading": use_heading(document),
        "chart": use_chart(document),
        "use_tables": use_tables(document),
        "use_gaps": use_gaps(document),
        "idle_reservations": idle_reservations(document),
        "hosts": list(map(_section, hosts)),
    }
    return {key: _spelt_out(value) for key, value in page.items()}


def _spelt_out(value: Any) -> Any:
    """Escaping for HTML leaves the characters that turn text around, or that steer a terminal which shows the file."""
    if isinstance(value, Mapping):
        return {key: _spelt_out(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_spelt_out, value))
    return wording.printable(value) if isinstance(value, str) else value


def _totals(hosts: list[Record]) -> Record:
    cards = [card for host in hosts for card in host["cards"]]
    loads = [card["load"]["percent"] for card in cards if card["load"]["percent"] is not None]
    return {
        "hosts": len(hosts),
        "unknown_hosts": sum(host["state"] == wording.UNKNOWN for host in hosts),
        "cards": len(cards),
        "unhealthy_cards": sum(card["state"] != OK for card in cards),
        "cards_in_use": sum(bool(card["holders"]) for card in cards),
        "load": wording.percent(round(sum(loads) / len(loads)) if loads else None),
        "cards_with_a_load": counted(len(loads), "card"),
        "free_cards": sum(_is_free(card) for host in filter(_is_known, hosts) for card in host["cards"]),
        "waiting": sum(len(host["pool"]["waiting"]) for host in hosts if host["pool"]),
        "problems": sum(len(host["problems"]) for host in hosts),
    }


def _is_known(host: Record) -> bool:
    return {"grants", "holders"}.isdisjoint(host["unknown"])


def _glance(card: Record, host: Record) -> Record:
    """Return a word or a name for the card, and the style to show it in."""
    if card["state"] != OK:
        return {"style": "sick", "text": "sick" if card["state"] == UNHEALTHY else card["state"].replace("_", " ")}
    if people := list(dict.fromkeys(holder["account"] or holder["repo"] for holder in card["holders"])):
        return {"style": "held", "text": ", ".join(people)}
    if card["outage"]:
        return {"style": "off", "text": card["outage"]["state"]}
    if not _is_known(host):
        return {"style": "off", "text": wording.UNKNOWN}
    if _is_free(card):
        return {"style": "free", "text": "free"}
    return {"style": "kept", "text": "not free" if card["why_not_free"] else "granted"}


def _is_free(card: Record) -> bool:
    grants = [grant for grant in card["grants"] if (grant["repo"], grant["state"]) != (str(POOL), ACTIVE)]
    claimed = any(grant["state"] == ACTIVE or _reserves(grant) for grant in grants)
    return card["state"] == OK and not (card["outage"] or claimed or card["holders"] or card["why_not_free"])


def _reserves(grant: Record) -> bool:
    """A reservation keeps others off its card even while it is suspended."""
    return bool(grant["exclusive"]) and grant["state"] != EXPIRED


def _queue(hosts: list[Record]) -> list[Record]:
    """A sweep queues hundreds of containers, so a person has one row on a host: the next of theirs, and a count."""
    lines = defaultdict(list)
    for number, host in enumerate(hosts, 1):
        for each in sorted(host["pool"]["waiting"], key=itemgetter("place")) if host["pool"] else ():
            lines[number, host["name"], each["repo"], each["account"]].append(each)
    rows = [
        {**first, "host": name, "host_number": number, "asked": first["asked"] + manner(first), "more": len(others)}
        for (number, name, _repo, _account), (first, *others) in lines.items()
    ]
    return sorted(rows, key=lambda row: row["asked_at"] or "")


def _section(host: Record) -> Record:
    # Only repos that have a grant get a column, so that a host with fifty of them stays readable.
    repos = sorted({grant["repo"] for grant in host["grants"]})
    age, pool = host["inventory_age_seconds"], host["pool"]
    claims = {claim["id"]: claim for claim in pool["claims"]} if pool else {}
    places: list[tuple[str, Record | None, list[Record], list[Record]]] = [
        (card["id"], _card(card), card["grants"], card["holders"]) for card in host["cards"]
    ]
    grants, holders = on_no_card(host, "grants"), on_no_card(host, "holders")
    places += [("Other devices", None, grants, holders)] if grants or holders else []
    rows = [
        {
            "title": title,
            "card": card,
            "holders": [_holder(holder, claims.get(holder["id"])) for holder in held],
            "cells": [[grant for grant in granted if grant["repo"] == repo] for repo in repos],
        }
        for title, card, granted, held in places
    ]
    with_cards = {*repos, *(pool["shares"] if pool else ())}
    return {
        **{key: host[key] for key in ("name", "state", "platform", "problems", "unknown", "bypass")},
        "inventory_age": None if age is None else wording.age(age),
        "repos": repos,
        "idle_repos": [repo["name"] for repo in host["repos"] if repo["name"] not in with_cards],
        "pool": pool and summary(pool),
        "glance": [_glance(card, host) for card in host["cards"]],
        "models": ", ".join(dict.fromkeys(card["name"].removeprefix("NVIDIA ") for card in host["cards"])),
        "rows": rows,
    }


def _card(card: Record) -> Record:
    facts = [wording.memory(card["memory_mib"])] if card["memory_mib"] else []
    facts += [f"driver {card['driver_version']}"] if card["driver_version"] else []
    return {
        "name": card["name"],
        "uuid": card["uuid"],
        "facts": facts,
        "health": card["state"].replace("_", " "),
        "outage": card["outage"],
        "load": card["load"]["percent"],
        "memory_used": wording.gibibytes(card["load"]["memory_used_mib"], card["memory_mib"]),
        "outsiders": list(dict.fromkeys(map(wording.outsider, outsiders(card)))),
    }


def _holder(holder: Record, claim: Record | None) -> Record:
    terms = {"manner": manner(claim), "until": claim["until"]} if claim else {"manner": "", "until": None}
    return {**holder, **terms}
