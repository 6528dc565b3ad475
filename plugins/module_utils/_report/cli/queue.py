"""`gpugate queue`."""

from __future__ import annotations

import argparse

from ..._access.ledger import read_store
from ..._access.pool.claims import Book
from ..._access.pool.overview import overview
from ..._access.pool.terms import Pool
from ..._base import paths
from ..._base.files import to_json
from ..._base.times import utc_now
from ..._system import systemd, unit_names
from .. import wording
from ..pool import cards_table, queue_table, read_pool, terms_line
from .common import add_output_option, show

HELP = "show who holds the pool's cards, until when, and who waits"

_NO_POOL = "This host has no pool. The operator makes one with gpugate_pool.\n"
_NO_WARDEN = f"{unit_names.WARDEN} is not running, so no card changes hands, and this may be out of date."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_option(parser, "json prints the same for programs")


def run(options: argparse.Namespace, _parser: argparse.ArgumentParser) -> None:
    now = utc_now()
    pool = read_pool(read_store(paths.GRANTS).grants, now)
    problems = [_NO_WARDEN] if pool and not systemd.running_units(unit_names.WARDEN) else []
    if options.output == "json":
        show(to_json({"format": 1, **(pool or overview(Book(), Pool(), now)), "problems": problems}))
    elif pool is None:
        show(_NO_POOL)
    else:
        terms = [wording.printable(f"Terms: {terms_line(pool)}")]
        show(wording.paragraphs(cards_table(pool), queue_table(pool), terms, wording.bullets("Problems:", problems)))
