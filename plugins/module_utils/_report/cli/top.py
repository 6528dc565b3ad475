"""`gpugate top`."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import sys
import time

from ..._access.ledger import read_store
from ..._base import paths
from ..._base.errors import GpugateError
from ..._base.files import to_json
from ..._base.times import utc_now
from ..._cards.sample import Sample, fresh_sample, read_sample, request_sample
from ..._system import unit_names
from ..cards import Record, read_conditions
from ..pool import read_pool
from ..top import top_document, top_text
from .common import add_output_option, show

HELP = "watch each card's load, memory, health and processes, and whose they are"

_PATIENCE_SECONDS = 6.0
_REFRESH_SECONDS = 2.0
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--once", action="store_true", help="print it once, as happens anyway in a pipe")
    add_output_option(parser, "json prints it once, for a program")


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
    conditions = read_conditions(problems)
    grants, pool, now = None, None, utc_now()
    try:
        grants = read_store(paths.GRANTS).grants
        pool = read_pool(grants, now)
    except GpugateError as error:
        problems.append(str(error))
    return top_document(sample, grants, conditions, problems, now, pool)
