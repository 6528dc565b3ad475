"""The pool's part of a host's state, and `gpugate queue`."""

from __future__ import annotations

import argparse

from .._access.access import Access, read_access
from .._access.pool.claims import Book, claims_path, read_book
from .._access.pool.offer import Pool
from .._access.pool.overview import overview
from .._base import paths
from .._base.files import to_json
from .._base.text import counted, size_text
from .._base.times import utc_now
from .._declare.grants import Terms
from .._system import systemd, unit_names
from . import wording
from .cards import Record
from .terminal import add_output_option, show
from .wording import NOTHING

HELP = "show who holds the pool's cards, until when, and who waits"

_NO_POOL = "This host has no pool. The operator makes one with gpugate_pool.\n"
_NO_WARDEN = f"{unit_names.WARDEN} is not running, so no card changes hands, and this may be out of date."


def read_pool(decided: Access) -> Record | None:
    """Return None for a host with no pool, and no claim left of one."""
    book = read_book(claims_path(paths.LEDGER))
    return overview(book, decided.pool, decided.now) if book.claims or decided.pool.offered else None


def terms_line(pool: Record) -> str:
    terms = Terms(pool["shares"], pool["max_seconds"], pool["idle_seconds"], pool["cards_per_person"], pool["parts"])
    return terms.describe() or "no repo has a share"


def manner(claim: Record) -> str:
    notes = [size_text(claim["part_mib"] << 20)] if claim["part_mib"] else []
    notes += ["preemptible"] * claim["preemptible"]
    return f" ({', '.join(notes)})" if notes else ""


def cards_table(pool: Record) -> list[str]:
    claims, rows = {claim["id"]: claim for claim in pool["claims"]}, []
    for each in pool["devices"]:
        size = size_text(round(each["memory_mib"] / 1024) << 30) if each["memory_mib"] else NOTHING
        card = [each["device"], (each["model"] or NOTHING).removeprefix("NVIDIA "), size]
        vacancy = "reserved, and lent while idle" if each["lend_idle"] else "free"
        holders = [claims[holder] for holder in each["holders"]]
        rows += [[*card, *_claim_cells(claim, each["unusable"], vacancy)] for claim in holders or [{}]]
    shown = {holder for each in pool["devices"] for holder in each["holders"]}
    for claim in (claim for claim in pool["claims"] if claim["id"] not in shown):
        rows.append([", ".join(claim["devices"]), NOTHING, NOTHING, *_claim_cells(claim, "has left the pool.", "")])
    heads = ["POOL CARD", "MODEL", "SIZE", "REPO", "CONTAINER", "ACCOUNT", "SINCE", "UNTIL", "STATE"]
    return wording.aligned([heads, *rows])


def queue_table(pool: Record) -> list[str]:
    if not pool["waiting"]:
        return ["Nobody waits."]
    rows = [
        [
            *(str(each[key] or NOTHING) for key in ("repo", "place", "container", "account")),
            each["asked"] + manner(each),
            *(each[key] or NOTHING for key in ("asked_at", "starts_by", "reason")),
        ]
        for each in sorted(pool["waiting"], key=lambda each: (each["repo"], each["place"]))
    ]
    return wording.aligned([["REPO", "PLACE", "WAITING", "ACCOUNT", "FOR", "SINCE", "STARTS BY", "BECAUSE"], *rows])


def summary(pool: Record) -> str:
    held = sum(each["held_by"] is not None for each in pool["devices"])
    waiting = counted(len(pool["waiting"]), "container")
    return f"{held} of {counted(len(pool['devices']), 'card')} claimed, {waiting} waiting"


def claim_text(claim: Record) -> str:
    end = f" until {claim['until']}" if claim["until"] else ""
    return f"{claim['repo']}/{claim['container']} has {', '.join(claim['devices'])}{end}"


def _claim_cells(claim: Record, unusable: str | None, vacancy: str) -> list[str]:
    trouble = [unusable.removeprefix("is ").rstrip(".")] if unusable else []
    if not claim:
        return [*[NOTHING] * 5, "; ".join(trouble) or vacancy]
    state = claim["state"] + manner(claim) + (f": {claim['reason']}" if claim["reason"] else "")
    if claim["idle_until"] and not claim["reason"]:
        state = f"idle, so from {claim['idle_until']} it gives way to a job that waits"
    times = [claim["since"] or NOTHING, claim["until"] or "it ends"]
    return [claim["repo"], claim["container"], claim["account"] or NOTHING, *times, "; ".join([state, *trouble])]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_option(parser, "the format of the output")


def run(options: argparse.Namespace, _parser: argparse.ArgumentParser) -> None:
    now = utc_now()
    pool = read_pool(read_access(paths.LEDGER, now))
    problems = [_NO_WARDEN] if pool and not systemd.running_units(unit_names.WARDEN) else []
    if options.output == "json":
        show(to_json({"format": 1, **(pool or overview(Book(), Pool(), now)), "problems": problems}))
    elif pool is None:
        show(_NO_POOL)
    else:
        terms = [wording.printable(f"Terms: {terms_line(pool)}")]
        show(wording.paragraphs(cards_table(pool), queue_table(pool), terms, wording.bullets("Problems:", problems)))
