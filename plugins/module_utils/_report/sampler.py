"""The one place that polls the drivers, and joins what they say with who holds the cards.

A question costs CPU and keeps idle cards awake, so it asks seldom.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from .._access.holders import Holder
from .._base.changes import Changes
from .._base.doorbell import Doorbell
from .._base.duty import Again, Bell, Readable
from .._base.errors import GpugateError
from .._base.files import make_directory
from .._base.times import format_time, utc_now
from .._base.wishes import own_wish
from .._cards.catalog import CardMap, overlap
from .._cards.gpu import DRIVER_BROKEN, OK, Gpu, MigInstance
from .._cards.load import CardFacts, FactFinder, Reading, card_id, take_reading
from .._cards.machine import DRIVER_TIMEOUT, read_machine
from .._cards.record import INVENTORY_CODEC
from .._cards.sample import CardSample, Job, Load, Process, Sample, request_pipe, write_sample
from .._declare.stored import read_host_config
from .cards import names_of
from .holdings import HolderWatch

IN_USE_SECONDS = 15.0
IDLE_SECONDS = 60.0
# However often anybody asks, the drivers rest this many times as long as they took, within these bounds.
_REST_FACTOR, _SHORTEST_REST, _LONGEST_REST = 3, 1.0, IDLE_SECONDS
# A slow driver spends its time starting the cards, and reads them last.
_OLDEST_ANSWER = 3.0
# Between two looks at the containers while they come and go, and while nothing says that they do.
_LOOK_SECONDS, _RECHECK_SECONDS = 1.0, 15.0
# A job's memory and load can show for this long after its end. While they do, the driver is asked again soon.
_SETTLING_SECONDS, _SETTLING_PAUSE = 10.0, 2.0
_NO_ANSWER = (
    f"The GPU driver has given no answer for over {DRIVER_TIMEOUT} s, so the load is unknown. "
    "See `dmesg`, then reboot the host."
)


def sample_cards(
    reading: Reading, holders: Sequence[Holder] | None, accounts: Mapping[str, str | None], card_map: CardMap | None
) -> tuple[CardSample, ...]:
    """`accounts` says who started each container, by its id. With no `holders`, who holds the cards is unknown."""
    names = {holder.id: holder.container for holder in holders or ()}

    def named(process: Process) -> Process:
        if not (process.repo and process.container_id):
            return process
        container = names.get(process.container_id, process.container)
        return replace(process, container=container, account=accounts.get(process.container_id))

    def in_use(card: CardSample, load: Load) -> CardSample:
        jobs = tuple(
            Job(holder.repo, holder.container, holder.id, accounts.get(holder.id), tuple(parts), _part_mib(holder))
            for holder in holders or ()
            if (parts := overlap(holder.cards, card.known_as))
        )
        return replace(
            card,
            device=_own_name(card.known_as, card_map) if card_map and not card.instances else None,
            load=replace(load, processes=load.processes and tuple(map(named, load.processes))),
            jobs=None if holders is None else jobs,
        )

    def sample(gpu: Gpu) -> CardSample:
        key, known_as = card_id(gpu), tuple(sorted(names_of(asdict(gpu), card_map)))
        card = CardSample(key, gpu.name, gpu.state, known_as, memory_mib=gpu.memory_mib, faults=gpu.faults)
        card = replace(card, **asdict(reading.facts.get(key, CardFacts())))
        card, loads = replace(card, has_hidden_users=key in reading.with_hidden_users), reading.instance_loads.get(key)
        instances = tuple(
            in_use(_instance_of(card, each, card_map), loads.get(each.index, Load()) if loads else Load())
            for each in gpu.mig_instances
            if each.index is not None
        )
        card = replace(card, mig_instances=len(gpu.mig_instances), instances=instances)
        return in_use(card, reading.loads.get(key, Load()))

    return tuple(map(sample, reading.gpus))


def _part_mib(holder: Holder) -> int | None:
    wish = own_wish(holder.devices)
    return wish.part_mib or None if wish else None


def _instance_of(card: CardSample, instance: MigInstance, card_map: CardMap | None) -> CardSample:
    """Grants know an instance as the spec does, which names it by its UUID, by its index, or by both."""
    parts = (
        part
        for ending in (f"={instance.uuid}", f":{instance.index}")
        for name in (card_map.names if card_map else ())
        if card_map and name.endswith(ending)
        for part in overlap(card_map.of_name(name), card.known_as)
    )
    name, known_as = f"{card.name} {instance.profile or 'MIG'}", tuple(itertools.islice(parts, 1))
    return replace(card, name=name, known_as=known_as, memory_mib=instance.memory_mib, nvlinks={})


def _own_name(known_as: Sequence[str], card_map: CardMap) -> str | None:
    """Members know a card by the name that they give to `--device`."""
    names = [
        name
        for name in card_map.names
        if not name.endswith("=all") and all(card in known_as for card in card_map.of_name(name))
    ]
    return min(names, key=lambda name: (len(name), name), default=None)


def _users(card: CardSample) -> set[object]:
    return {*(job.id for job in card.jobs or ()), *(process.pid for process in card.load.processes or ())}


def _ask_in_a_thread(finder: FactFinder) -> futures.Future[Reading]:
    question: futures.Future[Reading] = futures.Future()

    def ask() -> None:
        try:
            reading = take_reading(machine := read_machine())
            question.set_result(replace(reading, facts=finder.of(reading.gpus, machine)))
        except Exception as error:
            # An answer that surprises us must not end the warden, which also ends loans.
            question.set_result(Reading(problems=(f"The cards' load cannot be read ({error!r}).",)))

    threading.Thread(target=ask, daemon=True).start()
    return question


class Sampler:
    """One question is open at a time, and no turn waits for it. `tell` gets the cards of each answer."""

    def __init__(
        self,
        tell: Callable[[Sequence[Gpu]], object],
        holdings: HolderWatch | None = None,
        ask: Callable[[], futures.Future[Reading]] | None = None,
        uptime: Callable[[], float] = time.monotonic,
    ) -> None:
        self.sample: Sample | None = None
        self.question: futures.Future[Reading] | None = None
        self._tell, self._holdings, self._uptime = tell, holdings or HolderWatch(), uptime
        self._ask = ask or partial(_ask_in_a_thread, FactFinder())
        self._doorbell, self._answered = Doorbell(request_pipe()), Bell()
        self._reading = Reading()
        self._published: Sample | None = None
        # By card: who was on it, and when one of them last left.
        self._users: dict[str, set[object]] = {}
        self._left_at: dict[str, float] = {}
        self._is_wanted, self._listens = True, False
        self._asked_at = self._rested_at = self._looked_at = self._woken_at = self._wake_at = 0.0

    def take_turn(self, changes: Changes) -> Again:
        now = self._uptime()
        if now < self._wake_at:
            self._woken_at = now
        self._hear_requests(now)
        answer, has_changed = self._answer(now), False
        if answer or now >= self._next_look():
            self._looked_at, has_changed = now, self._holdings.update(thoroughly=answer is not None)
        self._is_wanted |= has_changed and self.sample is not None
        if answer:
            self._reading, self.sample = answer
            self._tell(self._reading.gpus)
        if self.sample and (answer or has_changed):
            self.sample = self._with_cards(self.sample, now)
        if self.question is None and now >= self._next_question():
            self.question, self._asked_at, self._is_wanted = self._ask(), now, False
            self.question.add_done_callback(lambda _question: self._answered.ring())
        if self.sample and self.sample is not self._published:
            with changes.warning_of("The cards' load is not published."):
                write_sample(self.sample)
                self._published = self.sample
        self._wake_at = min(self._next_look(), self._given_up_at() if self.question else self._next_question())
        # Not while a request waits, or an account that floods the pipe would keep this duty running.
        readable: list[Readable] = [self._doorbell] if self._listens and not self._is_wanted else []
        return Again(self._wake_at - now, self._holdings.folders, [self._doorbell.path], [self._answered, *readable])

    def _with_cards(self, sample: Sample, now: float) -> Sample:
        holdings, cards = self._holdings, []
        for card in sample_cards(self._reading, holdings.holders, holdings.accounts, holdings.card_map):
            if self._users.get(card.id, set()) - _users(card):
                self._left_at[card.id] = now
            self._users[card.id] = _users(card)
            is_settling = sample.uptime < self._left_at.get(card.id, -math.inf) + _SETTLING_SECONDS
            instances = tuple(replace(instance, is_settling=is_settling) for instance in card.instances)
            cards.append(replace(card, is_settling=is_settling, instances=instances))
        problems = (*self._reading.problems, *(problem for card in cards for problem in card.problems()))
        return replace(sample, cards=tuple(cards), problems=problems)

    def _hear_requests(self, now: float) -> None:
        self._answered.clear()
        if self._listens and not self._doorbell.path.exists():
            # It is made again at the next look, so as not to race an `rm -r` of its folder.
            self._listens, self._woken_at = False, now
            return
        if not self._listens:
            self._published = None
            with contextlib.suppress(OSError):
                make_directory(self._doorbell.path.parent)
        self._listens, rings = self._doorbell.install(), self._doorbell.rings()
        self._doorbell.answer(rings)
        self._is_wanted |= bool(rings)

    def _next_look(self) -> float:
        """A container's cgroup is made a moment before it has a process, so the look that it prompts is repeated."""
        is_stirred = self._looked_at < self._woken_at + _LOOK_SECONDS / 2
        return self._looked_at + (_LOOK_SECONDS if is_stirred else _RECHECK_SECONDS)

    def _next_question(self) -> float:
        cards = self.sample.cards if self.sample else ()
        is_in_use = any(card.jobs or card.load.outsiders or card.has_stray_use for card in cards)
        is_settling = any(card.is_settling and card.has_stray_use for card in cards)
        pause = _SETTLING_PAUSE if is_settling else IN_USE_SECONDS if is_in_use else IDLE_SECONDS
        return max(self._rested_at, self._asked_at + (0 if self._is_wanted else pause))

    def _given_up_at(self) -> float:
        return max(self._asked_at, self.sample.uptime if self.sample else 0) + DRIVER_TIMEOUT + 1

    def _answer(self, now: float) -> tuple[Reading, Sample] | None:
        if self.question is None:
            return None
        if self.question.done():
            reading, self.question = self.question.result(), None
            uptime = max(self._asked_at, now - _OLDEST_ANSWER)
            self._rested_at = now + min(_LONGEST_REST, max(_SHORTEST_REST, _REST_FACTOR * (now - self._asked_at)))
            # On WSL, a broken driver cannot even tell which cards there are.
            if reading.problems and not any(gpu.pci_address or gpu.uuid for gpu in reading.gpus):
                reading = replace(reading, gpus=self._unanswered_cards() or reading.gpus)
        elif now >= self._given_up_at():
            reading, uptime = Reading(self._unanswered_cards(), (_NO_ANSWER,)), now
        else:
            return None
        return reading, Sample(format_time(utc_now()), uptime)

    def _unanswered_cards(self) -> tuple[Gpu, ...]:
        """The cards are still held, whatever their driver does."""
        gpus = self._reading.gpus or _recorded_cards()
        suspect = "nvidia" if any(gpu.vendor == "nvidia" for gpu in gpus) else "amd"
        return tuple(replace(gpu, state=DRIVER_BROKEN) if gpu.vendor == suspect else gpu for gpu in gpus)


def _recorded_cards() -> tuple[Gpu, ...]:
    with contextlib.suppress(GpugateError):
        if inventory := INVENTORY_CODEC.read(Path(read_host_config().inventory_path)):
            return tuple(replace(gpu, state=OK, faults=()) for gpu in inventory.gpus)
    return ()
