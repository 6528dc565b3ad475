"""Who holds which card, for the sampler. It is cheap enough to ask each second, and takes no lock."""

from __future__ import annotations

from .._access.holders import Holder
from .._access.stops import find_holders, stored_container
from .._base.errors import GpugateError
from .._cards.catalog import CardMap, Catalog
from .._cards.live import LiveDevices, evidence, read_live_devices
from .._declare.stored import HostConfig, read_host_config
from .._report.history import started_by
from .._system import cgroups
from .grants import fingerprint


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
