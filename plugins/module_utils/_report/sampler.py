"""The one place that polls the drivers. A question costs CPU and keeps idle cards awake, so it asks seldom."""

from __future__ import annotations

import contextlib
import os
import select
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from .._access.holders import Holder
from .._access.stops import find_holders, stored_container
from .._base.errors import GpugateError
from .._base.files import make_directory
from .._base.times import format_time, utc_now
from .._cards.catalog import CardMap, Catalog, overlap
from .._cards.gpu import DRIVER_BROKEN, Gpu
from .._cards.live import LiveDevices, evidence, read_live_devices
from .._cards.load import Reading, card_id, take_reading
from .._cards.machine import DRIVER_TIMEOUT, read_machine
from .._cards.record import read_record
from .._cards.sample import CardSample, Job, Load, Process, Sample, request_pipe, write_sample
from .._declare.stored import HostConfig, read_host_config
from .._system import cgroups
from .._warden.duty import LOOK_SECONDS, Mender, attempt
from .._warden.grants import fingerprint
from .cards import names_of
from .history import started_by
from .meter import Meter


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

    def sample(gpu: Gpu) -> CardSample:
        known_as = tuple(sorted(names_of(asdict(gpu), card_map)))
        load = reading.loads.get(card_id(gpu), Load())
        jobs = tuple(
            Job(holder.repo, holder.container, holder.id, accounts.get(holder.id), tuple(parts))
            for holder in holders or ()
            if (parts := overlap(holder.cards, known_as))
        )
        return CardSample(
            id=card_id(gpu),
            name=gpu.name,
            state=gpu.state,
            known_as=known_as,
            device=_own_name(known_as, card_map) if card_map else None,
            memory_mib=gpu.memory_mib,
            mig_instances=len(gpu.mig_instances),
            load=replace(load, processes=load.processes and tuple(map(named, load.processes))),
            jobs=None if holders is None else jobs,
            faults=gpu.faults,
        )

    return tuple(map(sample, reading.gpus))


def _own_name(known_as: Sequence[str], card_map: CardMap) -> str | None:
    """Members know a card by the name that they give to `--device`."""
    names = [
        name
        for name in card_map.names
        if not name.endswith("=all") and all(card in known_as for card in card_map.of_name(name))
    ]
    return min(names, key=lambda name: (len(name), name), default=None)


class Holdings:
    def __init__(self) -> None:
        # None while they cannot be read.
        self.holders: list[Holder] | None = None
        self._starters: dict[Holder, str | None] = {}
        self._running: object = None
        self._live: LiveDevices | None = None
        self._evidence: object = None

    @property
    def accounts(self) -> dict[str, str | None]:
        return {holder.id: account for holder, account in self._starters.items()}

    @property
    def card_map(self) -> CardMap | None:
        return self._live.card_map if self._live else None

    def update(self, thoroughly: bool) -> bool:
        """Return whether the holders have changed. Unless `thoroughly`, it looks only if a container came or went."""
        before = self.holders
        try:
            config = read_host_config()
            running = [cgroups.containers(repo) for repo in config.repos]
            if thoroughly or running != self._running:
                self._running, live = running, self._live_devices()
                self.holders = find_holders(live, config) if any(running) else []
                self._starters = {each: self._starters.get(each) or _starter(each, config) for each in self.holders}
        except (GpugateError, OSError):
            # The duty that keeps the grants reads the same things, and says what is wrong with them.
            self.holders = None
        return self.holders != before

    def _live_devices(self) -> LiveDevices:
        seen = fingerprint(evidence(self._live.catalog if self._live else Catalog({}, ())))
        if self._live is None or seen != self._evidence:
            self._live, self._evidence = read_live_devices(), seen
        return self._live


def _starter(holder: Holder, config: HostConfig) -> str | None:
    return started_by(holder.repo, holder.id) or stored_container(holder.repo, holder.id, config).owner


IN_USE_SECONDS = 15.0
IDLE_SECONDS = 60.0
# However often anybody asks, the drivers rest this many times as long as they took, within these bounds.
_REST_FACTOR, _SHORTEST_REST, _LONGEST_REST = 3, 1.0, IDLE_SECONDS
# A slow driver spends its time starting the cards, and reads them last.
_OLDEST_ANSWER = 3.0
_NO_ANSWER = (
    f"The GPU driver has given no answer for over {DRIVER_TIMEOUT} s, so the load is unknown. "
    "See `dmesg`, then reboot the host."
)

# It gets each reading, in the sampler's thread, so it must not wait. A hung driver gives one with no reports.
Listener = Callable[[Reading], object]


def sample_the_cards(listeners: Sequence[Listener] = ()) -> None:
    sampler, requests, meter = Sampler(Holdings(), listeners), Requests(), Meter()
    sampling, saving = Mender(), Mender()
    while True:
        sampling.mend(lambda _changes: sampler.take_turn(time.monotonic()))
        if sampler.sample:
            _count_use(meter, sampler.sample, saving)
        if sampler.question:
            futures.wait([sampler.question], LOOK_SECONDS)
        elif sampler.is_wanted:
            # Not on the pipe, or an account that floods it would keep this thread running.
            time.sleep(LOOK_SECONDS / 4)
        else:
            sampler.is_wanted = requests.wait(LOOK_SECONDS)


def _count_use(meter: Meter, sample: Sample, saving: Mender) -> None:
    uptime, now = time.monotonic(), utc_now()
    meter.count(sample, uptime, now)
    if meter.is_due(uptime):
        saving.mend(lambda _changes: meter.save(sample, uptime, now))


def _ask_in_a_thread() -> futures.Future[Reading]:
    question: futures.Future[Reading] = futures.Future()

    def ask() -> None:
        try:
            question.set_result(take_reading(read_machine()))
        except Exception as error:
            # An answer that surprises us must not end the warden, which also ends loans.
            question.set_result(Reading(problems=(f"The cards' load cannot be read ({error!r}).",)))

    threading.Thread(target=ask, daemon=True).start()
    return question


class Sampler:
    """One question is open at a time, and no turn waits for it."""

    def __init__(
        self,
        holdings: Holdings,
        listeners: Sequence[Listener] = (),
        ask: Callable[[], futures.Future[Reading]] = _ask_in_a_thread,
    ) -> None:
        self.sample: Sample | None = None
        self.question: futures.Future[Reading] | None = None
        self.is_wanted = True
        self._holdings, self._listeners, self._ask = holdings, listeners, ask
        self._reading = Reading()
        self._asked_at = self._rested_at = 0.0

    def take_turn(self, now: float) -> None:
        answer = self._answer(now)
        has_changed = self._holdings.update(thoroughly=answer is not None)
        self.is_wanted |= has_changed and self.sample is not None
        if self.question is None and now >= self._rested_at and (self.is_wanted or now >= self._due()):
            self.question, self._asked_at, self.is_wanted = self._ask(), now, False
        if answer:
            self._reading, self.sample = answer
            for listener in self._listeners:
                attempt(partial(listener, self._reading))
        if self.sample and (answer or has_changed):
            holdings = self._holdings
            cards = sample_cards(self._reading, holdings.holders, holdings.accounts, holdings.card_map)
            self.sample = replace(self.sample, cards=cards)
            write_sample(self.sample)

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
        elif now - max(self._asked_at, self.sample.uptime if self.sample else 0) > DRIVER_TIMEOUT:
            reading, uptime = Reading(self._unanswered_cards(), (_NO_ANSWER,)), now
        else:
            return None
        return reading, Sample(format_time(utc_now()), uptime, problems=reading.problems)

    def _unanswered_cards(self) -> tuple[Gpu, ...]:
        """The cards are still held, whatever their driver does."""
        gpus = self._reading.gpus or _recorded_cards()
        suspect = "nvidia" if any(gpu.vendor == "nvidia" for gpu in gpus) else "amd"
        return tuple(replace(gpu, state=DRIVER_BROKEN) if gpu.vendor == suspect else gpu for gpu in gpus)

    def _due(self) -> float:
        cards = self.sample.cards if self.sample else ()
        is_in_use = any(card.jobs or card.load.outsiders for card in cards)
        return self._asked_at + (IN_USE_SECONDS if is_in_use else IDLE_SECONDS)


def _recorded_cards() -> tuple[Gpu, ...]:
    try:
        recorded = read_record(Path(read_host_config().inventory_path))["gpus"]
    except GpugateError:
        return ()
    keys = ("vendor", "name", "uuid", "pci_address", "memory_mib")
    return tuple(Gpu(**{key: gpu[key] for key in keys}, device_nodes=tuple(gpu["device_nodes"])) for gpu in recorded)


class Requests:
    """A named pipe on which any account can ask for a fresh sample. Unlike a file, it cannot be made to fill /run."""

    def __init__(self) -> None:
        self._pipe: int | None = None

    def wait(self, seconds: float) -> bool:
        with contextlib.suppress(OSError):
            self._keep_open()
        ready = select.select([] if self._pipe is None else [self._pipe], [], [], seconds)[0]
        return bool(ready and os.read(ready[0], 1 << 16))

    def _keep_open(self) -> None:
        path = request_pipe()
        if self._pipe is not None and path.is_fifo():
            return
        make_directory(path.parent)
        with contextlib.suppress(FileExistsError):
            os.mkfifo(path, 0o600)
        # For writing too, or it would read as ended whenever no one else has it open.
        stale, self._pipe = self._pipe, os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
        os.fchmod(self._pipe, 0o622)
        if stale is not None:
            os.close(stale)
