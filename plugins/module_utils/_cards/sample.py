"""The warden's latest look at the cards, as every reader gets it. None is unknown, and never zero."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .._base import paths
from .._base.codec import Codec
from .._base.doorbell import ring
from .catalog import overlap
from .gpu import OK, Fault

# Longer than any pause of a sampler that runs.
STALE_SECONDS = 180
# The driver keeps some hundred MiB for itself, and shows a little load for its own work.
SPARE_MIB, _SPARE_PERCENT = 1024, 10
# A desktop stays below this, though at its low clocks it shows a fair load.
DESKTOP_PERCENT = 80


@dataclass(frozen=True)
class Process:
    pid: int
    memory_mib: int | None = None
    # It draws and is small, as the parts of a desktop are, which sit on a card and keep no job off it.
    is_graphics: bool = False
    # The kernel's name for it, of at most 15 bytes. Never its command line.
    name: str = ""
    # None outside the gate.
    repo: str | None = None
    container: str | None = None
    container_id: str | None = None
    # Who started its container. Outside the gate, whose process it is.
    account: str | None = None
    # On a card with MIG.
    gpu_instance_id: int | None = None


@dataclass(frozen=True)
class Job:
    """A repo's running container that holds the card, busy or not."""

    repo: str
    container: str
    id: str
    account: str | None = None
    # What it holds of this card, as grants name it: all of it, or MIG instances.
    parts: tuple[str, ...] = ()
    # Where it has claimed only so much of the memory.
    part_mib: int | None = None


@dataclass(frozen=True)
class Load:
    # The share of the last second or so in which the card's busiest engine ran anything.
    percent: int | None = None
    memory_used_mib: int | None = None
    temperature_celsius: int | None = None
    power_watts: int | None = None
    processes: tuple[Process, ...] | None = None

    @property
    def outsiders(self) -> list[Process]:
        """Those that work on the card from outside the gate."""
        return [process for process in self.processes or () if process.repo is None and not process.is_graphics]


@dataclass(frozen=True)
class CardSample:
    # As in `gpugate list`: the PCI address, else the UUID.
    id: str
    name: str
    state: str
    # Everything that a grant or a holder may call it.
    known_as: tuple[str, ...] = ()
    # The shortest grantable name that reaches this card alone.
    device: str | None = None
    memory_mib: int | None = None
    mig_instances: int = 0
    load: Load = field(default_factory=Load)
    jobs: tuple[Job, ...] | None = ()
    faults: tuple[Fault, ...] = ()
    # Each MIG instance, as a card of its own.
    instances: tuple[CardSample, ...] = ()
    # Then neither memory nor load that no process accounts for means anything, as on WSL.
    has_hidden_users: bool = False
    # Somebody left it moments ago, or since the driver was asked.
    is_settling: bool = False
    compute_capability: str | None = None
    # Its UUID, where its driver can cap the memory of a container.
    cap_uuid: str | None = None
    # How many NVLinks join it to each of these cards, by id.
    nvlinks: Mapping[str, int] = field(default_factory=dict)

    def why_not_free(self) -> str | None:
        """Complete "The card ..." where something other than the repos' own jobs keeps it from being handed out."""
        if self.state != OK:
            cause = next((fault.cause for fault in self.faults if fault.is_disabling), self.state.replace("_", " "))
            return f"does not work ({cause}). `gpugate list --detect` says more."
        if owners := {process.account or "a container of the machine's Docker" for process in self.load.outsiders}:
            return f"is in use outside the gate, by {', '.join(sorted(owners))}. `gpugate top` shows it."
        if self.is_settling and self._stray_mib:
            return "is still giving back the memory of a job that has just ended. That takes a few seconds."
        return self._stray_use() or self._why_desktop_is_in_the_way()

    def problems(self) -> list[str]:
        """Use that nobody accounts for lasts until the operator acts."""
        if self.instances:
            return [problem for instance in self.instances for problem in instance.problems()]
        why = self._stray_use()
        return [f"The card {self.device or self.id} {why}"] if why else []

    @property
    def has_stray_use(self) -> bool:
        return bool(self._stray_mib or self._stray_percent or any(each.has_stray_use for each in self.instances))

    def _stray_use(self) -> str | None:
        if self.is_settling or not (self._stray_mib or self._stray_percent):
            return None
        use = f"{self._stray_mib} MiB of memory in use" if self._stray_mib else f"a load of {self._stray_percent}%"
        return (
            f"has {use} that no live process accounts for, so it is not free. "
            "For the operator: end whatever `lsof /dev/nvidia* /dev/kfd` shows on it, or reset the card."
        )

    def _why_desktop_is_in_the_way(self) -> str | None:
        desktop = self.load.processes if self._is_vacant else None
        is_busy = not self.is_settling and (self.load.percent or 0) >= DESKTOP_PERCENT
        is_large = sum(process.memory_mib or 0 for process in desktop or ()) > (self.memory_mib or math.inf) / 2
        if desktop and (is_busy or is_large):
            return "is taken up by programs that draw on it, outside the gate. `gpugate top` shows them."
        return None

    @property
    def _is_vacant(self) -> bool:
        """While anybody works on it, its use is theirs: a driver puts not all of a process's memory to its name."""
        workers = [process for process in self.load.processes or () if process.repo or not process.is_graphics]
        return not (self.jobs or workers or self.has_hidden_users)

    @property
    def _stray_mib(self) -> int:
        listed = sum(process.memory_mib or 0 for process in self.load.processes or ())
        stray = (self.load.memory_used_mib or 0) - listed
        return stray if self._is_vacant and stray > SPARE_MIB else 0

    @property
    def _stray_percent(self) -> int:
        percent = self.load.percent or 0
        return percent if self._is_vacant and not self.load.processes and percent >= _SPARE_PERCENT else 0

    @property
    def is_idle(self) -> bool:
        """An unknown load is not idle."""
        return self.load.percent == 0


@dataclass(frozen=True)
class Sample:
    sampled_at: str
    # When the drivers were asked, by the clock that counts from the boot.
    uptime: float
    cards: tuple[CardSample, ...] = ()
    problems: tuple[str, ...] = ()

    def age_seconds(self) -> float:
        return time.monotonic() - self.uptime

    def is_stale(self) -> bool:
        return not 0 <= self.age_seconds() <= STALE_SECONDS

    def card(self, name: str) -> CardSample | None:
        """Find a card by one of the `cards` of a grant or a holder. An unknown MIG instance leads to its whole card."""
        card = next((card for card in self.cards if overlap([name], card.known_as)), None)
        return card and next((instance for instance in card.instances if name in instance.known_as), card)


_CODEC = Codec(Sample, 1, "The warden writes it anew within a minute.", compact=True)


def sample_file() -> Path:
    return paths.RUN_DIR / "load" / "sample.json"


def request_pipe() -> Path:
    return sample_file().with_name("request")


def write_sample(sample: Sample) -> None:
    _CODEC.write(sample_file(), sample)


def read_sample() -> Sample | None:
    """Return None where there is none yet. Ask `is_stale` before you act on it."""
    return _CODEC.read(sample_file())


def request_sample() -> bool:
    """Ask the warden to look now, and return whether it listens. Any member may."""
    return ring(request_pipe())


def fresh_sample(patience_seconds: float, will_do: Callable[[Sample], bool] = lambda _sample: False) -> Sample | None:
    """Return one that is taken from now on or that `will_do`, or the latest if none comes in time."""
    asked = time.monotonic()
    listens = request_sample()
    while True:
        sample = read_sample()
        has_come = sample and (sample.uptime >= asked or will_do(sample))
        if has_come or not listens or time.monotonic() > asked + patience_seconds:
            return sample
        time.sleep(0.01)
