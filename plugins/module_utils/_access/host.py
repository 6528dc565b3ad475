"""One look at a host, and all that enforcing does to it. Check mode and the tests put others in `Host`'s place."""

from __future__ import annotations

import contextlib
import functools
import os
import pwd
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from .._base import paths
from .._base.codec import DamagedError
from .._base.times import utc_now
from .._cards.live import LiveDevices, read_live_devices
from .._declare.stored import repos_revision
from .._system import systemd, unit_names
from .._system.engine.programs import remember_engine_version
from .._system.engine.specs import OwnSpecs
from .._system.machine import boot_id
from .access import Access, Observed, access, observe_cards
from .containers import Container, find_holders
from .holders import Holder
from .ledger import Ledger, LedgerFile
from .pool.claims import Stamp, claims_path, holding_claims
from .stops import Stop, StopRecord, stop_container

WARDEN_ACCOUNT = "gpugate-warden"
# The rules of a fence that opens nothing. Unpacking an image makes nodes, and the fence decides who opens them.
CLOSED = frozenset({"char-* m", "block-* m"})

# The device rules of each repo whose slice is up. The others get theirs when their daemon starts.
Fences = Mapping[str, frozenset[str]]


def open_numbers(rules: frozenset[str]) -> set[str]:
    return {rule.split()[0] for rule in rules - CLOSED if rule}


@dataclass(frozen=True)
class Look:
    """All that a decision rests on, as read under the lock."""

    ledger: Ledger
    observed: Observed
    live: LiveDevices
    fences: Fences
    now: datetime
    # Why the ledger cannot be read. An empty one stands in for it, which starts nothing and stops nothing.
    damage: DamagedError | None = None
    # Without the book, any start of the pool's may be under way.
    has_book: bool = True

    @functools.cached_property
    def access(self) -> Access:
        reach = {repo: self.live.cards_behind(open_numbers(rules)) for repo, rules in self.fences.items()}
        return access(self.ledger, replace(self.observed, reach=reach), self.now)


class Host:
    def __init__(self, account: str) -> None:
        self.account = account
        self.ledger = LedgerFile(paths.LEDGER)
        self.claims_file = claims_path(paths.LEDGER)
        self.stop_record = StopRecord(paths.RUN_DIR / "stops.json", self.ledger)

    def lock(self) -> AbstractContextManager[None]:
        return self.ledger.lock()

    def look(self) -> Look:
        ledger, damage = Ledger(), None
        try:
            ledger = self.ledger.read()
        except DamagedError as error:
            damage = error
        live = self.live_devices()
        claims = holding_claims(self.claims_file, live.card_map)
        observed = replace(observe_cards(self.ledger.path.parent), claims=claims or (), holders=self.holders(live))
        return Look(ledger, observed, live, self.fences(), self.now(), damage, claims is not None)

    def record(self, ledger: Ledger) -> None:
        self.ledger.commit(ledger, self.account, self.now())

    def note_stops(self, stops: Sequence[Stop]) -> list[Stop]:
        return self.stop_record.note(stops, self.account, self.now(), self.uptime()) if stops else []

    def log_stops(self) -> None:
        self.stop_record.log()

    def stop(self, stops: Sequence[Stop]) -> list[Holder]:
        """Stop them all at once, and return those that have ended. The lock must not be held."""
        with ThreadPoolExecutor(max(1, len(stops))) as pool:
            ended = pool.map(lambda stop: stop_container(self.container(stop.holder), stop), stops)
            return [stop.holder for stop, has_ended in zip(stops, ended) if has_ended]

    def stamp(self) -> Stamp:
        return Stamp(self.boot(), self.uptime(), self.now())

    # The rest is what a fake replaces.

    def now(self) -> datetime:
        return utc_now()

    def uptime(self) -> float:
        return time.monotonic()

    def boot(self) -> str:
        return boot_id()

    def repos_revision(self) -> str:
        return repos_revision()

    def is_set_up(self, repo: str) -> bool:
        return paths.repo_config_dir(repo).exists()

    def live_devices(self) -> LiveDevices:
        return read_live_devices()

    def remember_engine(self) -> None:
        remember_engine_version()

    def holders(self, live: LiveDevices) -> list[Holder]:
        return find_holders(live)

    def container(self, holder: Holder) -> Container:
        return Container(holder)

    def specs(self, repo: str) -> OwnSpecs | None:
        return OwnSpecs.of(repo)

    def fences(self) -> Fences:
        fences = {}
        for unit, properties in systemd.show(["gpugate-*.slice"], "ActiveState", "DevicePolicy", "DeviceAllow").items():
            repo = unit_names.repo_of_slice(unit)
            if repo and properties["ActiveState"] == ["active"]:
                enforced = properties["DevicePolicy"] == ["closed"]
                fences[repo] = frozenset(properties.get("DeviceAllow", []) if enforced else ())
        return fences

    def set_fence(self, repo: str, rules: Collection[str]) -> None:
        # At run time only: an edited unit file changes what systemd shows and not what the kernel enforces, and device
        # numbers can change at boot. So each boot starts with every fence closed.
        allowed = [f"DeviceAllow={rule}" for rule in ("", *sorted(rules))]
        systemd.systemctl("set-property", "--runtime", unit_names.slice_of(repo), "DevicePolicy=closed", *allowed)


class Rehearsal(Host):
    """Check mode: the same steps as a real run, taken on a copy of what the host showed."""

    def __init__(self, host: Host) -> None:
        super().__init__(host.account)
        self._look = host.look()

    def lock(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def look(self) -> Look:
        return self._look

    def record(self, ledger: Ledger) -> None:
        self._look = replace(self._look, ledger=ledger)

    def set_fence(self, repo: str, rules: Collection[str]) -> None:
        self._look = replace(self._look, fences={**self._look.fences, repo: frozenset(rules)})

    def specs(self, repo: str) -> None:
        """They follow from the rest, so they tell nothing of a change."""

    def note_stops(self, stops: Sequence[Stop]) -> list[Stop]:
        return list(stops)

    def log_stops(self) -> None:
        """A rehearsal has noted none."""

    def stop(self, stops: Sequence[Stop]) -> list[Holder]:
        ended, observed = [stop.holder for stop in stops], self._look.observed
        staying = [holder for holder in observed.holders if holder not in ended]
        self._look = replace(self._look, observed=replace(observed, holders=staying))
        return ended

    def is_set_up(self, repo: str) -> bool:
        """A real run of site.yml would have set it up by now."""
        return True


def operators_host() -> Host:
    """Act in the name of the account that logged in, not the root that it became."""
    with contextlib.suppress(OSError, KeyError, ValueError, OverflowError):
        login = os.environ.get("SUDO_USER") or pwd.getpwuid(int(Path("/proc/self/loginuid").read_text())).pw_name
        return Host(login)
    return Host(pwd.getpwuid(os.getuid()).pw_name)
