"""`gpugate list`."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..._base import paths
from ..._base.files import to_json
from ..._cards.record import read_record
from ..._declare.stored import read_host_config
from ..listing import listing
from ..status import take_status
from .common import add_output_option, show

HELP = "list the cards, the grantable names, the grants and their use"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_option(parser, "json prints the inventory as recorded")
    parser.add_argument("--detect", action="store_true", help="ask the drivers now, instead of reading the inventory")


def run(options: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    if options.output == "table":
        show(listing(take_status(detect=options.detect)))
    elif options.detect:
        parser.error("-o json prints the inventory as recorded. Leave out --detect, or -o json.")
    else:
        show(to_json(read_record(Path(read_host_config(paths.HOST_CONFIG).inventory_path))))
