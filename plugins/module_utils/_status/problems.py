"""What an operator should act on, each with its cure."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from .._system import unit_names
from .placement import ABSENT, Record


def of_cards(cards: Sequence[Record]) -> Iterator[str]:
    for card in cards:
        if card["state"] == ABSENT:
            yield (
                f"The card {card['id']} ({card['name']}) is in the recorded inventory and not in the machine. "
                "Check its power and seating, or run site.yml if it was taken out on purpose."
            )


def of_holders(holders: Sequence[Record]) -> Iterator[str]:
    for holder in holders:
        if holder["granted"] is False:
            yield (
                f"Container {holder['container']} of repo {holder['repo']} holds {', '.join(holder['cards'])}, "
                "which the repo's grants no longer cover. Stop the container, or grant the card again."
            )


def of_units(repos: Collection[str], running: Collection[str]) -> Iterator[str]:
    if repos and unit_names.WARDEN not in running:
        yield (
            f"{unit_names.WARDEN} is not running, so the fences follow neither the clock nor the hardware. "
            f"See `journalctl -u {unit_names.WARDEN}`, then run site.yml."
        )
    for repo in sorted(repos):
        if stopped := [unit for unit in unit_names.sockets(repo) if unit not in running]:
            yield f"Repo {repo} cannot be reached, because {stopped[0]} is not listening. Run site.yml."
