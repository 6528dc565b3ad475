"""The one decision: who may start on each card, who may stay on it, and why not.

The gate, the fences, the pool and every report read their answers from `access`, and work nothing out for themselves.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from .._base import paths
from .._base.errors import GpugateError
from .._base.glossary import Glossary
from .._base.times import format_time
from .._base.wishes import own_wish
from .._cards.catalog import Cards, beyond, overlap
from .._cards.health import Health, read_health
from .._declare.grants import EVERY_CARD, POOL, Owner
from .grants import (
    ARRIVING,
    BOOKED,
    LENT,
    RETURNING,
    STATES,
    Grant,
    admitting,
    cards_of,
    describe_loan,
    in_force,
    title,
    trouble,
)
from .holders import Holder, Standing, Stay, stay_of
from .ledger import Ledger, read_ledger
from .pool.claims import RUNNING, STARTING, Claim
from .pool.offer import Pool

OUTAGES: Glossary[str] = Glossary()
DRAINED = OUTAGES.define("drained", "The operator has named the card in `gpugate_drain`, or `driver.yml` is at work.")
CORDONED = OUTAGES.define(
    "cordoned", "The card is unhealthy or lost, so gpugate has taken it out of service until it recovers."
)
_UPGRADE = "playbooks/driver.yml is upgrading this host's driver, and lifts the drain once that has succeeded."


@dataclass(frozen=True)
class Observed:
    """What is so on the host, whatever the inventory says. Who may start follows from the first three alone."""

    health: Health = field(default_factory=dict)
    # Why the cards' health is unknown.
    health_error: str = ""
    is_upgrading: bool = False
    # The claims that hold cards of the pool.
    claims: Sequence[Claim] = ()
    holders: Sequence[Holder] = ()
    # The cards that each repo's fence is open to.
    reach: Mapping[str, Cards] = field(default_factory=dict)


@dataclass(frozen=True)
class Outage:
    """Why some cards take no new work. It touches neither a grant nor a running job."""

    state: str
    # Completes "the card is drained: ..." and says what ends it.
    reason: str
    name: str = ""
    cards: Cards = frozenset()
    # Whether it lasts until somebody acts, although the inventory does not ask for it.
    is_problem: bool = False

    def describe(self, subject: str) -> str:
        return f"{subject} is {self.state}, so no new container starts on it: {self.reason}"


@dataclass(frozen=True)
class Access:
    ledger: Ledger
    observed: Observed
    now: datetime
    outages: Sequence[Outage]
    # Each name of each owner, with why no container may start on it now, or None.
    starts: Mapping[Owner, Mapping[str, str | None]]
    pool: Pool
    # The cards of each claim that the pool and its repo's share still cover, by container id.
    claimed: Mapping[str, Cards]
    # Claims for containers that run on the pool's cards, and that the book has lost.
    unrecorded: Sequence[Claim]
    stays: Mapping[Holder, Stay]
    # The names to whose nodes each repo's fence is open, whether or not a job is on them.
    opens: Mapping[str, Collection[str]]
    # The cards that each repo has lost and is still on: by a job, a start under way, or its fence.
    strays: Mapping[str, Cards]

    def may_start(self, repo: str) -> frozenset[str]:
        return frozenset(name for name, why_not in self.starts.get(repo, {}).items() if why_not is None)

    def resolves(self, repo: str) -> frozenset[str]:
        """Leave out the cards that are borrowed. The gate has their owner wait, and no restart policy can."""
        borrowed = {
            card
            for claim in (*self.observed.claims, *self.unrecorded)
            for card in claim.cards
            if claim.wish.preemptible
        }
        away = {g.device for g in self.ledger.grants if g.owner == repo and overlap(g.cards, borrowed)}
        return self.may_start(repo) - away

    def outage_of(self, cards: Collection[str]) -> Outage | None:
        return _outage_of(self.outages, "", cards)

    def holders(self, standing: Standing) -> list[Holder]:
        return [holder for holder, stay in self.stays.items() if stay.standing is standing]

    def waits(self) -> Iterator[tuple[Grant, list[Holder]]]:
        """Yield each grant whose card is changing hands, with the jobs that it waits for."""
        for grant in (grant for grant in self.ledger.grants if grant.on_its_way):
            others = {
                holder: stay.lost for holder, stay in self.stays.items() if stay.lost and holder.repo != grant.heir
            }
            # A MIG instance may wait for another of its card, whose memory it shares.
            parents = [card.partition(" ")[0] for card in grant.on_its_way]
            on_it = [holder for holder, lost in others.items() if overlap(lost, grant.on_its_way)]
            yield grant, on_it or [holder for holder, lost in others.items() if overlap(lost, parents)]

    def problems(self) -> list[str]:
        """Name what keeps the host from being as the inventory says."""
        troubles = [f"{title(grant)} {why}" for grant in self.ledger.grants if (why := trouble(grant, self.now))]
        return [*troubles, *(describe_wait(grant, holders, self.ledger) for grant, holders in self.waits())]


def access(ledger: Ledger, observed: Observed, now: datetime) -> Access:
    grants = in_force(ledger.grants, now)
    outages = list(_outages(ledger, observed, frozenset(cards_of(POOL, grants))))
    devices = {grant.device: grant.cards for grant in grants if grant.owner == POOL}
    lending = list(
        {grant.cards: grant for grant in admitting(grants, now) if grant.lend_idle and not grant.awaits}.values()
    )
    lent = {grant.device: grant.cards for grant in lending}
    unrecorded = _unrecorded_claims(observed, {**devices, **lent})
    claims = [*observed.claims, *unrecorded]
    claimed = _standing_claims(claims, ledger, grants, lending, now)
    stays = {each: stay_of(each, claimed.get(each.id, frozenset()), ledger.grants, now) for each in observed.holders}
    opens = _opens(admitting(grants, now), [claim for claim in claims if claim.id in claimed])
    offered = [*(grant for grant in grants if grant.owner == POOL), *lending]
    out_of_service = _out_of_service(offered, outages, claims, observed.holders, now)
    pool = Pool(ledger.pool, devices, lent, out_of_service, ledger.grace_seconds)
    starts, strays = _starts(ledger, outages, now), _strays(grants, claims, claimed, stays, observed.reach)
    return Access(ledger, observed, now, outages, starts, pool, claimed, unrecorded, stays, opens, strays)


def read_access(ledger_path: Path, now: datetime) -> Access:
    """Decide who may start, with no look at what runs."""
    return access(read_ledger(ledger_path), observe_cards(ledger_path.parent), now)


def observe_cards(state_dir: Path) -> Observed:
    """Read what even a gate's sandbox shows."""
    observed = Observed(is_upgrading=(state_dir / paths.DRIVER_UPGRADE.name).exists())
    try:
        return replace(observed, health=read_health(state_dir / paths.HEALTH.name).cards)
    except GpugateError as error:
        return replace(observed, health_error=str(error))


def _outages(ledger: Ledger, observed: Observed, pooled: Cards) -> Iterator[Outage]:
    if observed.is_upgrading:
        yield Outage(DRAINED, _UPGRADE, EVERY_CARD, is_problem=True)
    for name, cards in ledger.drains.items():
        yield Outage(DRAINED, f"the operator has set gpugate_drain to {name}.", name, cards)
    # Nobody chose a card of the pool, so a sick one is passed over whatever gpugate_on_unhealthy says.
    cordons_all = ledger.on_unhealthy == "cordon"
    if observed.health_error and (cordons_all or pooled):
        yield Outage(DRAINED, observed.health_error, EVERY_CARD * cordons_all, pooled, is_problem=cordons_all)
    for address, card in observed.health.items():
        cards = frozenset(card.known_as if cordons_all else overlap(pooled, card.known_as))
        for fault in (fault for fault in card.faults(address) if fault.is_disabling and cards):
            reason = f"{fault.cause}. It returns by itself once it has recovered. For the operator: {fault.cure}"
            yield Outage(CORDONED, reason, cards=cards)


def _outage_of(outages: Sequence[Outage], name: str, cards: Collection[str]) -> Outage | None:
    names = (EVERY_CARD, name or EVERY_CARD)
    return next((outage for outage in outages if outage.name in names or overlap(outage.cards, cards)), None)


def _starts(ledger: Ledger, outages: Sequence[Outage], now: datetime) -> dict[Owner, dict[str, str | None]]:
    """Of an owner's several loans of one name, the one that counts now or is next has the last word."""
    starts: dict[Owner, dict[str, str | None]] = defaultdict(dict)

    def relevance(grant: Grant) -> tuple[object, ...]:
        meaning, nearness = STATES[grant.state_at(now)], -abs((grant.until or now) - now)
        return meaning.admits, meaning.keeps_cards, not grant.has_ended(now), nearness

    for grant in sorted(ledger.grants, key=relevance):
        starts[grant.owner][grant.device] = _why_not(grant, outages, now)
    return dict(starts)


def _why_not(grant: Grant, outages: Sequence[Outage], now: datetime) -> str | None:
    state = grant.state_at(now)
    if STATES[state].admits:
        outage = _outage_of(outages, grant.device, grant.cards)
        return outage.describe(grant.device) if outage else None
    if state == LENT:
        return grant.reason
    if state in (BOOKED, RETURNING):
        return f"{describe_loan(replace(grant, state=BOOKED))}, and that loan has not started."
    if state == ARRIVING:
        given = describe_loan(grant) if grant.lent_by else f"repo {grant.owner} is granted {grant.device}"
        return f"{given}, and other jobs are still leaving the card. `gpugate list` names them. Try again later."
    ended = f"ended at {format_time(grant.until or now)}. Ask the operator for a later `until`."
    return f"the grant of {grant.device} to repo {grant.owner} {trouble(grant, now) or ended}"


def _unrecorded_claims(observed: Observed, devices: Mapping[str, Cards]) -> list[Claim]:
    """Only a claim can have started a container with a name of its own. So a lost book harms no running job."""
    known, found = {claim.id for claim in observed.claims}, []
    for holder in observed.holders:
        held = {device: cards for device, cards in devices.items() if overlap(cards, holder.cards)}
        if holder.id not in known and held and (wish := own_wish(holder.devices)):
            claim = Claim(holder.repo, holder.id, holder.container, wish.own_name, RUNNING)
            # How much of its card a part is, only the book could tell.
            claim = replace(claim, fraction=0.0 if wish.part_mib else 1.0)
            found.append(replace(claim, devices=tuple(held), cards=frozenset().union(*held.values())))
    return found


def _standing_claims(
    claims: Sequence[Claim], ledger: Ledger, grants: Sequence[Grant], lending: Sequence[Grant], now: datetime
) -> dict[str, Cards]:
    """Under a smaller share, the oldest claims stand. A card that the repo is granted since does not count."""
    held: dict[str, float] = defaultdict(float)
    standing, lent = {}, {card for grant in lending for card in grant.cards}
    for claim in sorted(claims, key=lambda claim: claim.since or now):
        share, borrows = ledger.pool.shares.get(claim.repo, 0), claim.wish.preemptible
        pooled = beyond(claim.cards, lent if borrows else cards_of(claim.repo, grants))
        size = 0 if borrows else len(pooled) * claim.fraction
        fits = not pooled or (share and round(held[claim.repo] + size, 4) <= share)
        if fits and not beyond(pooled, cards_of(POOL, grants)):
            held[claim.repo] += size
            standing[claim.id] = claim.cards
    return standing


def _opens(grants: Sequence[Grant], claims: Sequence[Claim]) -> dict[str, set[str]]:
    opens = defaultdict(set)
    for grant in grants:
        is_offered = grant.owner == POOL or grant.lend_idle
        takers = [claim.repo for claim in claims if is_offered and overlap(claim.cards, grant.cards)]
        for repo in takers if grant.owner == POOL else [str(grant.owner), *takers]:
            opens[repo].add(grant.device)
    return dict(opens)


def _out_of_service(
    grants: Sequence[Grant],
    outages: Sequence[Outage],
    claims: Sequence[Claim],
    holders: Sequence[Holder],
    now: datetime,
) -> dict[str, str]:
    """Say of each name that is on offer why it takes no new claim, whether or not one holds it."""
    claimed, reasons = {claim.id: claim.cards for claim in claims}, {}
    for grant in grants:
        outage = _outage_of(outages, grant.device, grant.cards)
        squatters = [each for each in holders if overlap(grant.cards, beyond(each.cards, claimed.get(each.id, ())))]
        if why := trouble(grant, now) or (outage and f"is {outage.state}: {outage.reason}"):
            reasons[grant.device] = why
        elif squatters:
            who = f"container {squatters[0].container} of repo {squatters[0].repo}"
            reasons[grant.device] = f"is held by {who}" + (
                ", which the pool has not given it" if grant.owner == POOL else ""
            )
        elif grant.state == ARRIVING:
            reasons[grant.device] = "joins the pool once its last holder has left it"
    return reasons


def _strays(
    grants: Sequence[Grant],
    claims: Sequence[Claim],
    claimed: Mapping[str, Cards],
    stays: Mapping[Holder, Stay],
    reach: Mapping[str, Cards],
) -> dict[str, Cards]:
    on = [(holder.repo, stay.lost) for holder, stay in stays.items()]
    on += [(claim.repo, claim.cards) for claim in claims if claim.state == STARTING and claim.id not in claimed]
    # While a fence is open, a container can start behind it at any moment, unseen.
    for repo, cards in reach.items():
        by_claims = {card for claim in claims if claim.repo == repo for card in claimed.get(claim.id, ())}
        on.append((repo, frozenset(beyond(cards, cards_of(repo, grants) | by_claims))))
    return {repo: frozenset().union(*(cards for owner, cards in on if owner == repo)) for repo, some in on if some}


def describe_wait(grant: Grant, holders: Sequence[Holder], ledger: Ledger) -> str:
    heir = "the pool" if grant.heir == POOL else f"repo {grant.heir}"
    passing = f"{grant.device} passes to {heir}{' alone' * grant.shared_before} only once it is empty"
    if not holders:
        return (
            f"{passing}. gpugate-warden does that within seconds. If this lasts, read `journalctl -u gpugate-warden`."
        )
    cure = "Let that end, or stop it" + ("" if ledger.on_revoke == "stop" else ", or set gpugate_on_revoke: stop")
    return f"{passing}, and waits for {' and '.join(map(str, holders))}. {cure}."
