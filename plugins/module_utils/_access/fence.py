"""The fence: the device nodes that the kernel lets each repo's slice open. These are its rules; `host` sets it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from .._cards.live import LiveDevices
from .grants import Grant, admitting, in_force
from .holders import Holder, Standing, in_the_way, standing

# Unpacking an image makes nodes. The fence decides who opens them.
CLOSED = frozenset({"char-* m", "block-* m"})

# The device rules of each repo whose slice is up. The others get theirs when their daemon starts.
Fences = Mapping[str, frozenset[str]]


@dataclass(frozen=True)
class SetFence:
    repo: str
    rules: frozenset[str]


def open_numbers(rules: frozenset[str]) -> set[str]:
    return {rule.split()[0] for rule in rules - CLOSED if rule}


def _rules(numbers: set[str]) -> frozenset[str]:
    return CLOSED | {f"{number} rw" for number in numbers}


def wanted_fences(
    grants: Sequence[Grant],
    holders: Sequence[Holder],
    fences: Fences,
    live: LiveDevices,
    now: datetime,
    claimed: Sequence[Grant] = (),
) -> Fences:
    """A fence opens what is granted or claimed. It closes on a running job only when that job has lost its card."""
    opened: dict[str, set[str]] = {repo: set() for repo in fences}
    for grant in (*admitting(grants, now), *claimed):
        if grant.repo in fences:
            opened[grant.repo] |= live.numbers_of(grant.device)
    reservations = [grant for grant in in_force(grants, now) if grant.exclusive]
    for holder in holders:
        has_lost = standing(holder, grants, now) is Standing.REVOKED or in_the_way([holder], reservations)
        if holder.repo in fences and not has_lost:
            opened[holder.repo] |= holder.numbers & open_numbers(fences[holder.repo])
    return {repo: _rules(numbers) for repo, numbers in opened.items()}


def fence_steps(fences: Fences, wanted: Fences) -> list[SetFence]:
    """Close everywhere before opening anywhere, so that a card that changes hands is never open to both."""
    # A fence with no rules is not enforced, so all that it is to open is open already.
    narrowed = {
        repo: wanted[repo] & _rules(open_numbers(rules)) if rules else wanted[repo] for repo, rules in fences.items()
    }
    closing = [SetFence(repo, narrowed[repo]) for repo in fences if narrowed[repo] != fences[repo]]
    return closing + [SetFence(repo, wanted[repo]) for repo in fences if wanted[repo] != narrowed[repo]]
