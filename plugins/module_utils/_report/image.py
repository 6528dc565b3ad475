"""`gpugate image`."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from .._base import paths
from .._base.files import to_json
from .._cards.record import read_record
from .._declare.stored import read_host_config
from .terminal import add_output_option, own_repo, show

HELP = "tell whether an image of yours runs on this host's cards, and how to make it smaller"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a name or ID that `docker images` shows")
    parser.add_argument(
        "--repo", help="the repo that has it; by default the one that DOCKER_HOST names, or your only repo"
    )
    add_output_option(parser, "the format of the output")


def run(options: argparse.Namespace, _parser: argparse.ArgumentParser) -> None:
    # Not at the top, where every other command would load them. All at once, before the long read,
    # since site.yml may replace the archive that they come from.
    from .._images.answers import describe_layers
    from .._images.cuda.cards import cards_of
    from .._images.examine import examine
    from .._images.layers.scan import DEFAULT_CACHE, Cache, Reader
    from .._images.report import build_report
    from .._images.sources.local import read_from_daemon

    config = read_host_config(paths.HOST_CONFIG)
    gate = paths.gate_socket(own_repo(options.repo, config))
    inventory = {**read_record(Path(config.inventory_path)), "problem": None}
    reader = Reader(Cache(Path(os.path.expanduser(DEFAULT_CACHE))), lambda line: print(line, file=sys.stderr))
    try:
        examined = examine(*read_from_daemon(options.name, gate, reader), reader)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    report = build_report([describe_layers(examined, cards_of([inventory]))], {os.uname().nodename: inventory})
    show(report["text"] if options.output == "table" else to_json(report["document"]))
