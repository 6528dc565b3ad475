"""`gpugate pick`: the address of the best host for a job, for `docker -H`."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._base import paths
from ..._base.cdi_names import NVIDIA_KIND
from ..._base.errors import GpugateError
from .. import wording
from ..terminal import show
from .free import causes, prospect
from .offers import PoolOffer, RepoOffer
from .survey import Answer, add_question, require_a_repo, survey

HELP = "print the address of the best host for a job, for docker -H"

# `docker -H "$(gpugate pick)"` loses the exit status, and with no address Docker would use the machine's own daemon.
NOWHERE = "unix:///dev/null/gpugate-picked-no-host"


class Choice(NamedTuple):
    answer: Answer
    offer: RepoOffer
    pool: PoolOffer

    def __str__(self) -> str:
        return f"{self.answer.host}, repo {self.offer.repo}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_question(parser)
    parser.add_argument("--queue", action="store_true", help="if no host has a card now, take the shortest wait")
    parser.epilog = (
        'It reserves nothing. Use it as in: docker -H "$(gpugate pick --min-memory 40G)" run '
        "--device nvidia.com/gpu=any --label gpugate.min-memory=40G IMAGE"
    )


def run(options: argparse.Namespace, _parser: argparse.ArgumentParser) -> None:
    with leading_nowhere_on_failure():
        answers = survey(options)
        require_a_repo(answers, options.repo)
        chosen = pick(answers, options.queue, os.environ.get("DOCKER_HOST", ""))
    notes = [*(f"passed over {cause}" for cause in causes(answers)), f"picked {chosen}: a job {prospect(chosen.pool)}"]
    sys.stderr.write("".join(f"gpugate: {wording.printable(note)}\n" for note in notes))
    show(f"{chosen.offer.address}\n")


@contextlib.contextmanager
def leading_nowhere_on_failure() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        is_help = isinstance(error, SystemExit) and not error.code
        if not (is_help or sys.stdout.isatty()):
            show(f"{NOWHERE}\n")
        raise


def pick(answers: Sequence[Answer], may_queue: bool, docker_host: str) -> Choice:
    choices = [Choice(a, offer, pool) for a in answers if not a.unknown for offer in a.repos for pool in offer.pools]
    # A job is built for one vendor's cards, and --kind has left only those of the kind that it names.
    choices = [choice for choice in choices if choice.pool.kind == NVIDIA_KIND] or choices
    fit = [choice for choice in choices if choice.pool.why_not is None or (may_queue and choice.pool.can_queue)]
    if not fit:
        raise GpugateError("\n".join(_refusal(answers, choices)))
    return min(fit, key=lambda choice: _rank(choice, docker_host))


def _rank(choice: Choice, docker_host: str) -> tuple[object, ...]:
    """As within one pool, the smallest card that suits goes first, which leaves the large ones to those in need."""
    pool, is_other_repo = choice.pool, not docker_host.endswith(str(paths.gate_socket(choice.offer.repo)))
    if pool.why_not is None:
        size = round(pool.gets_mib / 1024) if pool.gets_mib else math.inf
        return 0, is_other_repo, pool.displaces, size, not choice.answer.is_here, -pool.yours_now
    wait = math.inf if pool.wait_seconds is None else pool.wait_seconds
    return 1, is_other_repo, wait, pool.waiting / max(1, len(pool.cards)), not choice.answer.is_here, -len(pool.cards)


def _refusal(answers: Sequence[Answer], choices: Sequence[Choice]) -> Iterator[str]:
    reasons = [f"{choice}: a job {prospect(choice.pool)}" for choice in choices]
    for answer in answers:
        for offer in answer.repos:
            reasons += [] if offer.pools else [f"{answer.host}, repo {offer.repo}: it has no share of such a pool"]
    yield from wording.bullets("No host's pool has a card for this job now.", [*reasons, *causes(answers)])
    if any(choice.pool.can_queue for choice in choices):
        yield "For the shortest wait, add --queue here, and --label gpugate.queue=true to `docker run`."
    if any(card.free for answer in answers for offer in answer.repos for card in offer.granted):
        yield "A card that is granted to your repo is free. `gpugate free` gives its host and its name."
