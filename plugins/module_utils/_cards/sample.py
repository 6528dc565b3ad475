"""The warden's latest look at the cards, as every reader gets it. None is unknown, and never zero."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path

from .._base import paths
from .._base.codec import Codec
from .._base.doorbell import ring
from .catalog import overlap
from .gpu import OK, Fault

# Longer than any pause of a sampler that runs.
STALE_SECONDS = 180


@dataclass(frozen=True)
class Process:
    pid: int
    memory_mib: int | None = None
    # It only draws, as a display server does, which sits on every card and works on none.
    is_graphics: bool = False
    # The kernel's name for it, of at most 15 bytes. Never its command line.
    name: str = ""
    # None outside the gate.
    repo: str | None = None
    container: str | None = None
    container_id: str | None = None
    # Who started its container. Outside the gate, whose process it is.
    account: str | None = None


@dataclass(frozen=True)
class Job:
    """A repo's running container that holds the card, busy or not."""

    repo: str
    container: str
    id: str
    account: str | None = None
    # What it holds of this card, as grants name it: all of it, or MIG instances.
    parts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Load:
    # The share of the last second or so in which the card ran anything.
    percent: int | None = None
    memory_used_mib: int | None = None
    temperature_celsius: int | None = None
    power_watts: int | None = None
    processes: tuple[Process, ...] | None = None

    @property
    def outsiders(self) -> list[Process]:
        """Those that compute on the card from outside the gate."""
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

    def why_not_free(self) -> str | None:
        """Complete "The card ..." where something other than the repos' own jobs keeps it from being handed out."""
        if self.state != OK:
            return f"does not work ({self.state.replace('_', ' ')}). `gpugate list --detect` says more."
        owners = sorted({process.account or "a container of the machine's Docker" for process in self.load.outsiders})
        return f"is in use outside the gate, by {', '.join(owners)}. `gpugate top` shows it." if owners else None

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
        """Find a card by one of the `cards` of a grant or a holder. A MIG instance leads to its whole card."""
        return next((card for card in self.cards if overlap([name], card.known_as)), None)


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
    """Ask the warden to look now, and return whether it listens. Any account may."""
    return ring(request_pipe())


def fresh_sample(patience_seconds: float) -> Sample | None:
    """Return one that is taken from now on, or the latest if none comes in time."""
    asked = time.monotonic()
    listens = request_sample()
    while True:
        sample = read_sample()
        if not listens or (sample and sample.uptime >= asked) or time.monotonic() > asked + patience_seconds:
            return sample
        time.sleep(0.01)
