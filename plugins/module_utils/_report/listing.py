"""`gpugate list`: a host's state as tables."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from .._base import paths
from .._base.errors import GpugateError
from .._base.files import to_json
from .._base.text import human_size
from .._cards.record import read_record
from .._declare.stored import read_host_config
from .._repos.host_shells import EXPLANATION, denied_uids
from . import wording
from .cards import Record
from .pool import cards_table, summary
from .status import Status, take_status
from .terminal import add_output_option, require_membership, show
from .wording import NOTHING, UNKNOWN

HELP = "list the cards, the names that can be granted, the grants, the containers on them, and any problems"


def listing(status: Status) -> str:
    return wording.paragraphs(
        _heading(status),
        _section(status, "cards", "GPUs", "CARD|NAME|DRIVER|MEMORY|STATE", [_card(card) for card in status.cards]),
        _section(status, "cdi_devices", "Grantable names", "GRANTABLE NAME|CARD", _names(status)),
        _section(status, "grants", "Grants", "REPO|GRANT|CARD|EXCLUSIVE|UNTIL|STATE", _grants(status)),
        _section(status, "holders", "Containers using a card", "REPO|CONTAINER|CARD", _holders(status)),
        [*cards_table(status.pool), f"{summary(status.pool)}; see `gpugate queue`."] if status.pool else [],
        _retired(status),
        wording.bullets("Problems:", status.problems),
    )


def _heading(status: Status) -> list[str]:
    recorded = "none"
    if status.inventory and status.inventory_age_seconds is not None:
        recorded = f"recorded {status.inventory['recorded_at']} ({wording.age(status.inventory_age_seconds)})"
    rows = [["Platform:", status.platform or UNKNOWN], ["Inventory:", recorded]]
    return wording.aligned(rows + ([["Cards:", "detected now"]] if status.detected else []))


def _section(status: Status, part: str, title: str, columns: str, rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows:
        return [f"{title}: {UNKNOWN if part in status.unknown else 'none'}"]
    return wording.aligned([columns.split("|"), *rows])


def _card(card: Record) -> list[str]:
    memory, driver = wording.memory(card["memory_mib"]), card["driver_version"] or NOTHING
    return [card["id"], card["name"], driver, memory, wording.condition(card)]


def _names(status: Status) -> list[list[str]]:
    return [[name, _cards_with(status, "cdi_names", name)] for name in status.cdi_devices]


def _grants(status: Status) -> list[list[str]]:
    return [
        [
            grant["repo"],
            grant["device"],
            _cards_with(status, "grants", grant),
            "yes" if grant["exclusive"] else "no",
            grant["until"] or NOTHING,
            ", ".join([grant["state"], *wording.loan_terms(grant)]),
        ]
        for grant in status.grants
    ]


def _holders(status: Status) -> list[list[str]]:
    return [[each["repo"], wording.container(each), _cards_with(status, "holders", each)] for each in status.holders]


def _retired(status: Status) -> list[str]:
    rows = [[each["name"], each["path"], _size(each["bytes"])] for each in status.retired]
    return wording.aligned([["RETIRED REPO", "DATA", "SIZE"], *rows]) if rows else []


def _size(count: int | None) -> str:
    return "not measured yet" if count is None else human_size(count)


def _cards_with(status: Status, key: str, item: object) -> str:
    ids = [card["id"] for card in status.cards if item in card[key]]
    return f"all {len(ids)}" if len(ids) == len(status.cards) > 1 else ", ".join(ids) or NOTHING


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_output_option(
        parser, "json prints only the recorded inventory of cards, and fails if that is missing or damaged"
    )
    parser.add_argument(
        "--detect",
        action="store_true",
        help="ask the drivers about the cards now; your account must be allowed to open them",
    )


def run(options: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    if options.detect and os.geteuid() in denied_uids():
        raise GpugateError(f"{EXPLANATION} So it cannot ask the drivers. Use `gpugate top`, or ask as root.")
    if options.output == "table":
        require_membership()
        show(listing(take_status(detect=options.detect)))
    elif options.detect:
        parser.error("-o json prints the inventory as recorded. Leave out --detect, or -o json.")
    else:
        show(to_json(read_record(Path(read_host_config(paths.HOST_CONFIG).inventory_path))))
