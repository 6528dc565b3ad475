"""`gpugate top`: what each card is doing now, and for whom."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import datetime

from .._access.access import access, observe_cards
from .._access.grants import Grant, in_force
from .._access.ledger import Ledger, read_ledger
from .._base import paths
from .._base.errors import GpugateError
from .._base.files import to_json
from .._base.times import utc_now
from .._cards.catalog import overlap
from .._cards.sample import Sample, fresh_sample, read_sample, request_sample
from .._declare.grants import POOL
from .._system import unit_names
from . import wording
from .cards import Conditions, Record
from .pool import manner, read_pool
from .terminal import add_output_option, show
from .wording import NOTHING, OUTSIDE, UNKNOWN

TOP_FORMAT = 1
_BAR_WIDTH = 10
_CARD_COLUMNS = ("CARD", "NAME", "LOAD", "MEMORY", "TEMP", "POWER", "HEALTH", "RESERVED FOR")
_PROCESS_COLUMNS = ("CARD", "REPO", "CONTAINER", "ACCOUNT", "PID", "PROCESS", "MEMORY")

HELP = "watch each card's load, memory and health, and who is running what on it"

_PATIENCE_SECONDS = 6.0
_REFRESH_SECONDS = 2.0
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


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
    cards = sorted((each for card in document["cards"] for each in _instances(card) or [card]), key=_rank)
    processes = [row for card in cards for row in _process_rows(card)]
    return wording.paragraphs(
        [f"{wording.printable(host)}  {document['sampled_at']} ({wording.age(document['age_seconds'])})"],
        wording.aligned([_CARD_COLUMNS, *map(_card_row, cards)]) if cards else ["This host has no GPU."],
        wording.aligned([_PROCESS_COLUMNS, *processes]) if processes else [],
        wording.bullets("Problems:", document["problems"]),
    )


def _instances(card: Record) -> list[Record]:
    """Each has the health of its card, and those of the card's reservations and claims that reach it."""

    def reaching(key: str, instance: Record) -> list[Record] | None:
        return card[key] and [each for each in card[key] if overlap(each["cards"], instance["known_as"])]

    shared = {key: card[key] for key in ("state", "outage")}
    return [
        {**each, **shared, "reservations": reaching("reservations", each), "claims": reaching("claims", each)}
        for each in card["instances"]
    ]


def _rank(card: Record) -> tuple[bool, list[str]]:
    """Numbers go by their value, and cards that have no name come last."""
    return not card["device"], [part.zfill(9) if part.isdigit() else part for part in re.split(r"(\d+)", _label(card))]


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
    holders = [{**claim, "repo": f"{POOL} {claim['repo']}{manner(claim)}"} for claim in claims] or reservations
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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--once", action="store_true", help="print one sample and exit, which is the default in a pipe")
    add_output_option(parser, "json prints one sample and exits")


def run(options: argparse.Namespace, _parser: argparse.ArgumentParser) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        if options.output == "json":
            show(to_json(_look(fresh_sample(_PATIENCE_SECONDS))))
        elif options.once or not sys.stdout.isatty():
            show(top_text(_look(fresh_sample(_PATIENCE_SECONDS)), os.uname().nodename))
        else:
            _watch()


def _watch() -> None:
    while True:
        request_sample()
        size = shutil.get_terminal_size()
        lines = top_text(_look(read_sample()), os.uname().nodename).splitlines()
        if len(lines) >= size.lines:
            lines[max(0, size.lines - 2) :] = ["... and more. `gpugate top --once` prints it all."]
        show(_HOME + "".join(f"{line[: size.columns - 1]}{_CLEAR_LINE}\n" for line in lines) + _CLEAR_BELOW)
        time.sleep(_REFRESH_SECONDS)


def _look(sample: Sample | None) -> Record:
    if sample is None or sample.is_stale():
        raise GpugateError(
            f"There is no recent sample of the cards. If the host has just booted, try again. Otherwise ask the "
            f"operator to see `journalctl -u {unit_names.WARDEN}`, and to run site.yml."
        )
    problems: list[str] = []
    ledger, pool, observed, now = None, None, observe_cards(paths.LEDGER.parent), utc_now()
    try:
        ledger = read_ledger(paths.LEDGER)
        pool = read_pool(access(ledger, observed, now))
    except GpugateError as error:
        problems.append(str(error))
    grants, conditions = ledger.grants if ledger else None, Conditions(access(ledger or Ledger(), observed, now))
    return top_document(sample, grants, conditions, problems, now, pool)
