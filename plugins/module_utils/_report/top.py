"""What `gpugate top` prints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import datetime

from .._access.grants import POOL, Grant, in_force
from .._cards.catalog import overlap
from .._cards.sample import Sample
from . import wording
from .cards import Conditions, Record
from .wording import NOTHING, OUTSIDE, UNKNOWN

TOP_FORMAT = 1
_BAR_WIDTH = 10
_CARD_COLUMNS = ("CARD", "NAME", "LOAD", "MEMORY", "TEMP", "POWER", "HEALTH", "RESERVED FOR")
_PROCESS_COLUMNS = ("CARD", "REPO", "CONTAINER", "ACCOUNT", "PID", "PROCESS", "MEMORY")


def top_document(
    sample: Sample,
    grants: Sequence[Grant] | None,
    conditions: Conditions,
    problems: Sequence[str],
    now: datetime,
    pool: Record | None = None,
) -> Record:
    """With no `grants`, the reservations are unknown."""
    reservations = [grant for grant in in_force(grants or (), now) if grant.exclusive]
    cards = []
    for card in sample.cards:
        own = [grant.to_record() for grant in reservations if overlap(grant.cards, card.known_as)]
        record = conditions.added_to(asdict(card), card.known_as, is_fresh=True)
        claims = [claim for claim in (pool["claims"] if pool else ()) if overlap(claim["cards"], card.known_as)]
        cards.append({**record, "reservations": None if grants is None else own, "claims": claims})
    return {
        "format": TOP_FORMAT,
        "sampled_at": sample.sampled_at,
        "age_seconds": int(sample.age_seconds()),
        "cards": cards,
        "problems": list(dict.fromkeys([*sample.problems, *conditions.problems(cards), *problems])),
    }


def top_text(document: Record, host: str) -> str:
    cards = sorted(document["cards"], key=lambda card: (len(_label(card)), _label(card)))
    processes = [row for card in cards for row in _process_rows(card)]
    return wording.paragraphs(
        [f"{wording.printable(host)}  {document['sampled_at']} ({wording.age(document['age_seconds'])})"],
        wording.aligned([_CARD_COLUMNS, *map(_card_row, cards)]) if cards else ["This host has no GPU."],
        wording.aligned([_PROCESS_COLUMNS, *processes]) if processes else [],
        wording.bullets("Problems:", document["problems"]),
    )


def _label(card: Record) -> str:
    return str(card["device"] or card["id"]).rpartition("/")[2]


def _card_row(card: Record) -> list[str]:
    load = card["load"]
    return [
        _label(card),
        card["name"].removeprefix("NVIDIA "),
        _bar(load["percent"]),
        wording.gibibytes(load["memory_used_mib"], card["memory_mib"]),
        NOTHING if load["temperature_celsius"] is None else f"{load['temperature_celsius']} C",
        NOTHING if load["power_watts"] is None else f"{load['power_watts']} W",
        wording.condition(card),
        _reserved_for(card["reservations"], card["claims"]),
    ]


def _bar(percent: int | None) -> str:
    if percent is None:
        return UNKNOWN
    # Rounded up, so that a card that does anything shows it.
    return f"{'#' * -(-min(percent, 100) * _BAR_WIDTH // 100):.<{_BAR_WIDTH}} {percent}%"


def _reserved_for(reservations: Sequence[Record] | None, claims: Sequence[Record]) -> str:
    if reservations is None:
        return UNKNOWN
    holders = [{**claim, "repo": f"{POOL} {claim['repo']}"} for claim in claims] or reservations
    terms = (each["repo"] + (f" until {each['until']}" if each["until"] else "") for each in holders)
    return ", ".join(dict.fromkeys(terms)) or NOTHING


def _process_rows(card: Record) -> Iterator[list[str]]:
    processes = card["load"]["processes"]
    for each in processes or ():
        whose = [each["repo"] or f"({OUTSIDE})", each["container"] or NOTHING, each["account"] or UNKNOWN]
        memory = UNKNOWN if each["memory_mib"] is None else wording.memory(each["memory_mib"])
        yield [_label(card), *whose, str(each["pid"]), each["name"], memory]
    # A container that only holds the card keeps others off it all the same.
    at_work = {each["container_id"] for each in processes or ()}
    for job in (job for job in card["jobs"] or () if job["id"] not in at_work):
        whose = [job["repo"], job["container"], job["account"] or UNKNOWN]
        yield [_label(card), *whose, NOTHING, UNKNOWN if processes is None else "(none)", NOTHING]
    if card["jobs"] is None:
        yield [_label(card), *[UNKNOWN] * 3, *[NOTHING] * 3]
