"""The pool's part of a host's state, and `gpugate queue`."""

from __future__ import annotations

import argparse

from .._access.access import Access, read_access
from .._access.pool.claims import Book, Pool, claims_path, read_book
from .._access.pool.overview import overview
from .._base import paths
from .._base.files import to_json
from .._base.text import counted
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
    return overview(book, decided.pool, decided.now) if book.claims or decided.pool.devices else None


def terms_line(pool: Record) -> str:
    return Terms(pool["shares"], pool["max_seconds"], pool["idle_seconds"]).describe() or "no repo has a share"


def cards_table(pool: Record) -> list[str]:
    claims = {claim["id"]: claim for claim in pool["claims"]}
    rows = [_card_row(each["device"], claims.get(each["held_by"]), each["unusable"]) for each in pool["devices"]]
    shown = {each["held_by"] for each in pool["devices"]}
    left = [claim for claim in pool["claims"] if claim["id"] not in shown]
    rows += [_card_row(", ".join(claim["devices"]), claim, "has left the pool.") for claim in left]
    return wording.aligned([["POOL CARD", "REPO", "CONTAINER", "ACCOUNT", "SINCE", "UNTIL", "STATE"], *rows])


def queue_table(pool: Record) -> list[str]:
    if not pool["waiting"]:
        return ["Nobody waits."]
    rows = [
        [str(each[key] or NOTHING) for key in ("repo", "place", "container", "account", "asked", "asked_at", "reason")]
        for each in sorted(pool["waiting"], key=lambda each: (each["repo"], each["place"]))
    ]
    return wording.aligned([["REPO", "PLACE", "WAITING", "ACCOUNT", "FOR", "SINCE", "BECAUSE"], *rows])


def summary(pool: Record) -> str:
    held = sum(each["held_by"] is not None for each in pool["devices"])
    waiting = counted(len(pool["waiting"]), "container")
    return f"{held} of {counted(len(pool['devices']), 'card')} claimed, {waiting} waiting"


def claim_text(claim: Record) -> str:
    end = f" until {claim['until']}" if claim["until"] else ""
    return f"{claim['repo']}/{claim['container']} has {', '.join(claim['devices'])}{end}"


def _card_row(device: str, claim: Record | None, unusable: str | None) -> list[str]:
    trouble = [unusable.removeprefix("is ").rstrip(".")] if unusable else []
    if claim is None:
        return [device, *[NOTHING] * 5, "; ".join(trouble) or "free"]
    state = claim["state"] + (f": {claim['reason']}" if claim["reason"] else "")
    if claim["idle_until"] and not claim["reason"]:
        state = f"idle, so from {claim['idle_until']} it gives way to a job that waits"
    times = [claim["since"] or NOTHING, claim["until"] or "it ends"]
    return [
        device,
        claim["repo"],
        claim["container"],
        claim["account"] or NOTHING,
        *times,
        "; ".join([state, *trouble]),
    ]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_option(parser, "json prints the same for programs")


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
