"""The `gpugate` command. It only reads, so that git stays the source of grants."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from ..._common import paths
from ..._common.files import to_json
from ..._status.listing import listing
from ..._status.record import read_record
from ..._status.snapshot import take_status
from ..._system.host_config import read_host_config


def run_command(arguments: Sequence[str]) -> None:
    parser = _parser()
    options = parser.parse_args(arguments or ["--help"])
    if options.output == "table":
        _show(listing(take_status(detect=options.detect)))
    elif options.detect:
        parser.error("-o json prints the inventory as recorded. Leave out --detect, or -o json.")
    else:
        _show(to_json(read_record(Path(read_host_config(paths.HOST_CONFIG).inventory_path))))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpugate",
        description="Show this host's GPUs and who has them.",
        epilog="To change a grant, edit gpugate_repos and run playbooks/grants.yml.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    lister = commands.add_parser("list", help="list the cards, the grantable names, the grants and their use")
    lister.add_argument(
        "-o",
        "--output",
        type=str.lower,
        choices=("table", "json"),
        default="table",
        help="json prints the inventory as recorded",
    )
    lister.add_argument("--detect", action="store_true", help="ask the drivers now, instead of reading the inventory")
    return parser


def _show(text: str) -> None:
    # A stream of our own, so that neither `| head` nor a narrow locale ends in a traceback.
    descriptor, encoding = sys.stdout.fileno(), sys.stdout.encoding
    stream = open(descriptor, "w", encoding=encoding, errors="backslashreplace", closefd=False)  # noqa: SIM115
    with contextlib.suppress(BrokenPipeError), stream:
        stream.write(text)
