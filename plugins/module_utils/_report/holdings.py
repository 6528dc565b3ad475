"""Who holds which card, for the reports. Only root can read a container's nodes, so the warden tells the members."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

from .._access.containers import find_holders, stored_container
from .._access.holders import Holder
from .._base.codec import Codec
from .._base.duty import fingerprint
from .._base.errors import GpugateError
from .._cards.catalog import CardMap, Catalog
from .._cards.live import LiveDevices, evidence, read_live_devices
from .._cards.sample import sample_file
from .._declare.stored import HostConfig, read_host_config
from .._system import cgroups, unit_names
from .history import started_by

# The warden looks within a second of a container's start.
_WAIT_SECONDS = 3.0


@dataclass(frozen=True)
class _Look:
    # The `start` of each container that was running, with a card or without.
    starts: frozenset[int] = frozenset()
    holders: tuple[Holder, ...] = ()


_LOOK = Codec(_Look, 1, "The warden writes it anew within a minute.", compact=True)


def _look_file() -> Path:
    return sample_file().with_name("holders.json")


def _starts(config: HostConfig) -> frozenset[int]:
    return frozenset(start for repo in config.repos for start in cgroups.containers(repo).values())


def read_holders(live: LiveDevices, config: HostConfig) -> list[Holder]:
    return find_holders(live, config) if os.geteuid() == 0 else told_holders(config)


def told_holders(config: HostConfig, wait_seconds: float = _WAIT_SECONDS) -> list[Holder]:
    """A look that lacks a running container is no answer, since that one may have a card."""
    asked_for, deadline = _starts(config), time.monotonic() + wait_seconds
    while True:
        look, running = _LOOK.read(_look_file()) or _Look(), _starts(config)
        if asked_for & running <= look.starts:
            return [holder for holder in look.holders if holder.start in running]
        if time.monotonic() >= deadline:
            raise GpugateError(
                f"{unit_names.WARDEN} has not looked at the newest containers, so who holds the cards is unknown. "
                "Ask again, or ask as root."
            )
        time.sleep(0.1)


class HolderWatch:
    """Who holds which card. It takes no lock."""

    def __init__(self) -> None:
        # None while they cannot be read.
        self.holders: list[Holder] | None = None
        # A container that starts or ends shows in one of these.
        self.folders: list[Path] = []
        self._starters: dict[Holder, str | None] = {}
        self._running: frozenset[int] | None = None
        self._told: _Look | None = None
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
            self.folders = list(map(cgroups.jobs_cgroup, config.repos))
            running = _starts(config)
            if thoroughly or running != self._running:
                self._running, live = running, self._live_devices()
                self.holders = find_holders(live, config) if running else []
                self._starters = {each: self._starters.get(each) or _starter(each, config) for each in self.holders}
                self._tell(_Look(running, tuple(self.holders)))
        except (GpugateError, OSError):
            # The duty that keeps the grants reads the same things, and says what is wrong with them.
            self.holders = None
        return self.holders != before

    def _tell(self, look: _Look) -> None:
        """The sampler writes in the same folder, and warns when it cannot."""
        if look != self._told or not _look_file().exists():
            with contextlib.suppress(GpugateError, OSError):
                _LOOK.write(_look_file(), look)
                self._told = look

    def _live_devices(self) -> LiveDevices:
        seen = fingerprint(evidence(self._live.catalog if self._live else Catalog({}, ())))
        if self._live is None or seen != self._evidence:
            self._live, self._evidence = read_live_devices(), seen
        return self._live


def _starter(holder: Holder, config: HostConfig) -> str | None:
    return started_by(holder.repo, holder.id) or stored_container(holder.repo, holder.id, config).owner
