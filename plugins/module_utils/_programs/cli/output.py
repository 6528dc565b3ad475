"""What every verb prints with."""

from __future__ import annotations

import argparse
import contextlib
import sys


def add_output_option(parser: argparse.ArgumentParser, json_help: str) -> None:
    parser.add_argument("-o", "--output", type=str.lower, choices=("table", "json"), default="table", help=json_help)


def show(text: str) -> None:
    # A stream of our own, so that neither `| head` nor a narrow locale ends in a traceback.
    descriptor, encoding = sys.stdout.fileno(), sys.stdout.encoding
    stream = open(descriptor, "w", encoding=encoding, errors="backslashreplace", closefd=False)  # noqa: SIM115
    with contextlib.suppress(BrokenPipeError), stream:
        stream.write(text)
