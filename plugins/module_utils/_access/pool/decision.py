"""One turn of the warden over the pool: from the book and what is seen now to the next book. It touches nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Union

from ..._cards.catalog import overlap
from ..access import Access
from ..audit import QUEUE
from .claims import ABANDONED, ENDED, LONGEST_QUEUE, RUNNING, STARTING, WAITING, Book, Claim
from .life import Desk, Report, Seen, Sight
from .limits import idle_deadline, why_over_its_part, why_time_is_up, with_idleness, with_memory
from .offer import Traits
from .overview import none_free
from .turns import Turns, next_turns, passed_over, taken_back


@dataclass(frozen=True)
class Readings:
    """What the sampler says of the pool's cards."""

    # Why each of these names takes no new work.
    unusable: Mapping[str, str] = field(default_factory=dict)
    idle_cards: frozenset[str] = frozenset()
    traits: Mapping[str, Traits] = field(default_factory=dict)
    # The memory of each container that uses more than its part.
    memory_mib: Mapping[str, int] = field(default_factory=dict)
    # Whether the sample is new enough to give a card away, or to take one back.
    is_fresh: bool = field(default=True, compare=False)


@dataclass(frozen=True)
class Facts:
    access: Access
    readings: Readings
    # Of each container that holds cards or has gone.
    sights: Mapping[str, Sight]
    # The containers for which an errand is under way, and what came of those that are done.
    busy: Collection[str]
    reports: Sequence[Report]
    # What was just found to keep each of these entries from starting. An empty text says that nothing does.
    checked: Mapping[str, str]
    silent: Mapping[str, str]
    # The uids of each repo's members, where they are known.
    members: Mapping[str, Collection[int]]
    # The lent names whose owner is about to start a job, or has one to restart.
    wanted: Collection[str]
    account: str


class Leave(NamedTuple):
    """A member has stopped a container, which is not to run again."""

    id: str
    # Empty for an attended container for which nobody waits.
    account: str


class Rename(NamedTuple):
    id: str
    container: str


# A claim asks for a start, which its gate has judged.
Plea = Union[Claim, Leave, Rename]


@dataclass(frozen=True)
class Decision:
    book: Book
    # Why each of these starts that were asked for is refused.
    refusals: Mapping[str, str] = field(default_factory=dict)
    # By repo, the entry whose turn has come. It gets its cards once it has been checked.
    to_check: Mapping[str, str] = field(default_factory=dict)
    # More would have been done, on a fresher sample. The starts that were asked for have to be asked for again.
    wants_sample: bool = False


def decide(book: Book, facts: Facts, pleas: Sequence[Plea] = ()) -> Decision:
    pool, now = facts.access.pool, facts.access.now
    desk = _up_to_date(book, facts)
    for plea in pleas:
        if (claim := desk.claims.get(plea.id)) and isinstance(plea, Rename):
            desk.put(replace(claim, container=plea.container))
        elif claim and isinstance(plea, Leave) and _has_yet_to_start(claim, facts):
            desk.end(claim, f"{plea.account} stopped it before its turn" if plea.account else ABANDONED, plea.account)
        elif claim and isinstance(plea, Leave):
            desk.put(replace(claim, returns=False))
    before, asked = desk.book, [plea for plea in pleas if isinstance(plea, Claim)]
    refusals = {claim.id: refusal for claim in asked if (refusal := _join(desk, claim, facts))}
    # One that does not queue is in the book for this turn alone, unless it starts.
    newcomers = {claim.id: claim for claim in asked if desk.claims.get(claim.id) is claim}
    # Its daemon has just answered the gate.
    answering = {claim.repo for claim in newcomers.values() if not claim.queues}
    turns = next_turns(
        replace(desk.book, silent={r: why for r, why in facts.silent.items() if r not in answering}), pool, now
    )
    is_unsure = (
        turns.starts
        or (newcomers and (before.unusable or pool.offered.keys() - before.traits))
        or _by_the_sample(desk.book, facts)
    )
    if is_unsure and not facts.readings.is_fresh:
        desk = Desk(before, pool, facts.account, now)
        _end_in_time(desk, facts, takes_back=False)
        return Decision(desk.book, wants_sample=True)
    to_check = _give_cards(desk, turns, {*newcomers, *(key for key, why in facts.checked.items() if not why)})
    for claim in (claim for claim in newcomers.values() if desk.claims[claim.id].state == WAITING):
        reason = turns.reasons.get(claim.id, "its turn has come")
        if claim.queues or claim.id in turns.reclaims:
            desk.put(replace(claim, queues=True))
            desk.log(QUEUE, claim, reason, claim.account)
        else:
            del desk.claims[claim.id]
            refusals[claim.id] = none_free(claim, reason, desk.book, pool)
    _end_in_time(desk, facts, takes_back=True, just_given=turns.starts)
    return Decision(desk.book, refusals, to_check)


def obstacle(claim: Claim, book: Book, decided: Access) -> str | None:
    """Say why a container may not start on the cards that it has claimed."""
    if claim.ending:
        return f"it is being stopped: {claim.ending}"
    if claim.id not in decided.claimed:
        return "its cards have left the pool, or its repo's share has shrunk"
    out = (
        name for name, cards in decided.pool.offered.items() if name in book.unusable and overlap(cards, claim.cards)
    )
    return next((f"{name} {book.unusable[name].rstrip('.')}" for name in out), None)


def _up_to_date(book: Book, facts: Facts) -> Desk:
    decided = facts.access
    wanted = dict.fromkeys(facts.wanted, "is wanted by the repo that has reserved it")
    unusable = {**facts.readings.unusable, **wanted, **decided.pool.out_of_service}
    traits = {
        name: each for name, each in {**book.traits, **facts.readings.traits}.items() if name in decided.pool.offered
    }
    desk = Desk(
        replace(book, unusable=unusable, traits=traits, silent=facts.silent), decided.pool, facts.account, decided.now
    )
    for report in facts.reports:
        if report.id in desk.claims:
            desk.hear(desk.claims[report.id], report, facts.sights.get(report.id, Sight(Seen.UNKNOWN)))
    for container_id, sight in facts.sights.items():
        claim = desk.claims.get(container_id)
        if claim and container_id not in facts.busy:
            desk.follow(claim, sight, container_id in decided.claimed)
    for claim in decided.unrecorded:
        desk.give(claim, claim.devices)
        desk.put(replace(desk.claims[claim.id], state=RUNNING))
    for claim in desk.book.waiting:
        if claim.uid and claim.uid not in facts.members.get(claim.repo, [claim.uid]):
            desk.end(claim, f"{claim.by or claim.account} was removed from repo {claim.repo}")
        elif facts.checked.get(claim.id, claim.hindrance) != claim.hindrance:
            desk.put(replace(claim, hindrance=facts.checked[claim.id]))
    idle_cards = facts.readings.idle_cards if decided.pool.terms.idle_seconds else ()
    for claim in desk.book.holding:
        desk.put(with_memory(with_idleness(claim, idle_cards, decided.now), facts.readings.memory_mib, decided.now))
    return desk


def _give_cards(desk: Desk, turns: Turns, cleared: Collection[str]) -> dict[str, str]:
    """No card is given or taken for an entry until its repo has said that it can start. Return those to ask about."""
    to_check: dict[str, str] = {}
    winners: dict[str, list[Claim]] = defaultdict(list)
    for container_id in (*turns.starts, *turns.reclaims):
        claim = desk.claims[container_id]
        borrowers = [each for each in turns.reclaims.get(container_id, ()) if not desk.claims[each.id].ending]
        if container_id in turns.reclaims and not borrowers:
            continue
        if container_id not in cleared or (claim.queues and claim.repo in to_check):
            to_check.setdefault(claim.repo, container_id)
        elif borrowers:
            for borrower in borrowers:
                _recall(desk, desk.claims[borrower.id], f"it is the turn of {claim}")
        else:
            desk.give(claim, turns.starts[container_id])
            for rival in turns.overtaken.get(container_id, ()):
                winners[rival.id].append(claim)
    for rival in (desk.claims[container_id] for container_id in winners):
        desk.put(passed_over(rival, winners[rival.id]) if rival.state == WAITING else rival)
    return to_check


def _recall(desk: Desk, borrower: Claim, cause: str) -> None:
    reason = f"it had borrowed {', '.join(borrower.devices)}, and {cause}. It queues again"
    desk.put(replace(borrower, ending=reason, returns=True))


def _end_in_time(desk: Desk, facts: Facts, takes_back: bool, just_given: Collection[str] = ()) -> None:
    """A claim that no longer stands is left to on_revoke, unless it is a borrower's."""
    decided = facts.access
    owners_cards = {card for holder in decided.stays if holder.id not in decided.claimed for card in holder.cards}
    wanted = {*facts.wanted, *(name for name, cards in decided.pool.lent.items() if overlap(cards, owners_cards))}
    for claim in (claim for claim in desk.book.holding if not claim.ending and claim.id not in just_given):
        stands = claim.id in decided.claimed
        if stands and not claim.has_yet_to_run and (why := why_time_is_up(claim, decided.pool.terms, decided.now)):
            desk.put(replace(claim, ending=why))
        elif claim.wish.preemptible and not stands:
            _recall(desk, claim, "its repo may no longer use it")
        elif any(overlap(claim.cards, decided.pool.lent[name]) for name in wanted) and claim.wish.preemptible:
            _recall(desk, claim, "its owner wants it back")
    for container_id, reason in _by_the_sample(desk.book, facts).items() if takes_back else ():
        desk.put(replace(desk.claims[container_id], ending=reason))


def _by_the_sample(book: Book, facts: Facts) -> dict[str, str]:
    """Return why each container is to be stopped for what its cards show."""
    pool, now = facts.access.pool, facts.access.now
    claims = [claim for claim in book.holding if claim.id in facts.access.claimed and not claim.ending]
    reasons = {claim.id: why for claim in claims if (why := why_over_its_part(claim, pool.terms, now))}
    regular = [claim for claim in claims if claim.id not in reasons and not claim.wish.preemptible]
    idle = [claim for claim in regular if (due := idle_deadline(claim, pool.terms)) and due <= now]
    going = {*reasons, *(claim.id for claim in book.holding if claim.ending)}
    return {**reasons, **taken_back(sorted(idle, key=lambda c: c.idle_since or now), going, book, pool, now)}


def _has_processes(claim: Claim, facts: Facts) -> bool:
    return claim.id in facts.sights and facts.sights[claim.id].seen in (Seen.RUNS, Seen.RESTARTS, Seen.UNKNOWN)


def _has_yet_to_start(claim: Claim, facts: Facts) -> bool:
    """An engine that has not answered a start may still act on it."""
    if claim.state == STARTING and claim.id in facts.sights and facts.sights[claim.id].is_published:
        return claim.resumes and not (claim.id in facts.busy or _has_processes(claim, facts) or claim.retry_at is None)
    return claim.state in (WAITING, STARTING) and not (claim.id in facts.busy or _has_processes(claim, facts))


def _join(desk: Desk, asked: Claim, facts: Facts) -> str | None:
    """Return a refusal, or None."""
    claim = desk.claims.get(asked.id)
    if claim and claim.state == ENDED:
        return "this container was made with --rm, and is being removed. Run a new one."
    if claim and claim.state == RUNNING and asked.restart is not None:
        # A restart keeps the cards, and the time limit runs on.
        if why := obstacle(claim, desk.book, facts.access):
            return f"this container is not restarted, since {why}. Stop it, and start it again."
        desk.put(replace(claim, state=STARTING, restart=asked.restart, last_start=asked.last_start, retry_at=None))
    if claim and (claim.state != STARTING or not _has_yet_to_start(claim, facts)):
        return None
    if claim:
        desk.end(claim, "it was started anew", is_gone=True)
    if never := replace(facts.access.pool, traits=desk.book.traits).never_meets(asked.repo, asked.wish):
        return f"{asked.wish.as_typed} is refused: {never}"
    if asked.queues and sum(entry.repo == asked.repo for entry in desk.book.waiting) >= LONGEST_QUEUE:
        return f"repo {asked.repo} has {LONGEST_QUEUE} containers in the queue, which is the limit. Try again later."
    desk.join(asked)
    return None
