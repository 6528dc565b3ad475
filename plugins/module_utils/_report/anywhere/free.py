"""`gpugate free`: the free cards and the waiting jobs on each of the member's hosts."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..._base.text import size_text
from .. import wording
from ..terminal import add_output_option, show
from ..wording import NOTHING, UNKNOWN
from .offers import Card, PoolOffer, RepoOffer
from .survey import Answer, add_question, as_json, require_a_repo, survey

HELP = "show the free cards and the waiting jobs on every host where you have a repo"

_COLUMNS = ("HOST", "REPO", "DEVICE", "MODEL", "SIZE", "FREE", "WAITING", "YOUR JOB")
# Another host's text must not widen a column without end.
_LONGEST_CELL = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_question(parser)
    parser.add_argument("--here", action="store_true", help="ask no other host")
    add_output_option(parser, "the format of the output")


def run(options: argparse.Namespace, _parser: argparse.ArgumentParser) -> None:
    answers = survey(options, options.here)
    if options.output == "json":
        show(as_json(answers))
    else:
        require_a_repo(answers, options.repo)
        show(free_text(answers))


def free_text(answers: Sequence[Answer]) -> str:
    rows = [[answer.host, *(cell[:_LONGEST_CELL] for cell in row)] for answer in answers for row in _host_rows(answer)]
    return wording.paragraphs(wording.aligned([_COLUMNS, *rows]), wording.bullets("Unknown:", causes(answers)))


def causes(answers: Sequence[Answer]) -> list[str]:
    return [f"{answer.host}: {answer.unknown[: 2 * _LONGEST_CELL]}" for answer in answers if answer.unknown]


def prospect(pool: PoolOffer) -> str:
    if pool.why_not is None:
        return "starts once a borrower has left" if pool.displaces else "starts now"
    wait = f", {_about(pool.wait_seconds)}" if pool.wait_seconds else ""
    return f"{f'would wait{wait}' if pool.can_queue else 'cannot start'}: {pool.why_not[:_LONGEST_CELL]}"


def _about(seconds: int) -> str:
    hours, minutes = divmod(-(-seconds // 60), 60)
    return "up to " + (f"{hours}h" if hours else "") + (f"{minutes}m" if minutes else "")


def _host_rows(answer: Answer) -> Iterator[list[str]]:
    if answer.unknown:
        yield [*[NOTHING] * 4, UNKNOWN, UNKNOWN, NOTHING]
    elif not answer.repos:
        yield [*[NOTHING] * 6, "your login there is in no such repo"]
    for offer in () if answer.unknown else answer.repos:
        rows = list(_repo_rows(offer)) or [[*[NOTHING] * 5, "the repo has no such card there"]]
        yield from ([offer.repo, *row] for row in rows)


def _repo_rows(offer: RepoOffer) -> Iterator[list[str]]:
    for pool in offer.pools:
        free = sum(bool(card.free) for card in pool.cards)
        most = f", with at most {pool.yours_now} of the {free}" if not pool.why_not and pool.yours_now < free else ""
        sorts = [_sort_cells(cards) for cards in _by_sort(pool.cards)] or [[NOTHING] * 3]
        # The queue and the prospect are the whole pool's, so they stand once.
        yield [f"{pool.kind}=any", *sorts[0], str(pool.waiting), prospect(pool) + most]
        yield from ([f"{pool.kind}=any", *cells, "", ""] for cells in sorts[1:])
    for cards in _by_sort(offer.granted):
        first, *more = dict.fromkeys(card.device for card in [card for card in cards if card.free] or cards[:1])
        also = f"; also free: {' '.join(name.partition('=')[2] for name in more)}" if more else ""
        yield [first, *_sort_cells(cards), NOTHING, f"granted to the repo{also}"]


def _by_sort(cards: Sequence[Card]) -> list[list[Card]]:
    sorts = defaultdict(list)
    for card in cards:
        sorts[card.device.partition("=")[0], card.model, _size(card), card.free is None].append(card)
    return list(sorts.values())


def _sort_cells(cards: Sequence[Card]) -> list[str]:
    free = UNKNOWN if cards[0].free is None else sum(bool(card.free) for card in cards)
    return [(cards[0].model or NOTHING).removeprefix("NVIDIA "), _size(cards[0]), f"{free} of {len(cards)}"]


def _size(card: Card) -> str:
    return size_text(round(card.memory_mib / 1024) << 30) if card.memory_mib else NOTHING
