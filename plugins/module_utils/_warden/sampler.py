"""The one place that polls the drivers. A question costs CPU and keeps idle cards awake, so it asks seldom."""

from __future__ import annotations

import contextlib
import os
import select
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import replace
from functools import partial
from pathlib import Path

from .._base.errors import GpugateError
from .._base.files import make_directory
from .._base.times import format_time, utc_now
from .._cards.gpu import DRIVER_BROKEN, Gpu
from .._cards.load import Reading, take_reading
from .._cards.machine import DRIVER_TIMEOUT, read_machine
from .._cards.record import read_record
from .._cards.sample import Sample, request_pipe, write_sample
from .._declare.stored import read_host_config
from .._report.sampling import sample_cards
from .._report.usage import Meter
from .duty import LOOK_SECONDS, Mender, attempt
from .holdings import Holdings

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
