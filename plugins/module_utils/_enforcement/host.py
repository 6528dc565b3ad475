"""All that enforcing grants does to a host. Tests put a fake in its place."""

from __future__ import annotations

import contextlib
import os
import pwd
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path

from .._common import paths
from .._common.times import utc_now
from .._grants.holders import Holder
from .._grants.ledger import Ledger
from .._grants.pool.claims import claims_path
from .._grants.pool.standing import read_claims
from .._grants.pool.terms import Terms, terms_path, write_terms
from .._grants.stops import Stop, StopRecord
from .._grants.store import Store
from .._system import systemd, unit_names
from .._system.docker.version import remember_engine_version
from .._system.host_config import repos_revision
from .._system.programs import installed_programs_have
from .containers import Container, find_holders
from .fence import Fences, SetFence
from .live_devices import LiveDevices, read_live_devices
from .situation import Situation
from .stopping import stop_container

WARDEN_ACCOUNT = "gpugate-warden"


class Host:
    def __init__(self, account: str) -> None:
        self.account = account
        self.ledger = Ledger(paths.GRANTS)
        self.stop_record = StopRecord(paths.RUN_DIR / "stops.json", self.ledger)
        self.claims_file, self.terms_file = claims_path(paths.GRANTS), terms_path(paths.GRANTS)

    def lock(self) -> AbstractContextManager[None]:
        return self.ledger.lock()

    def look(self) -> Situation:
        store, live = self.ledger.read(), self.live_devices()
        claims, terms = read_claims(self.ledger.path, live.card_map)
        return Situation(store, live, self.holders(live), self.fences(), self.now(), claims, terms)

    def record(self, old: Store, new: Store) -> None:
        self.ledger.commit(old, new, self.account, self.now())

    def record_terms(self, terms: Terms) -> None:
        write_terms(self.terms_file, terms)

    def note_stops(self, stops: Sequence[Stop]) -> list[Stop]:
        return self.stop_record.note(stops, self.account, self.now(), self.uptime()) if stops else []

    def log_stops(self) -> None:
        self.stop_record.log()

    def stop(self, stops: Sequence[Stop]) -> list[Holder]:
        """Stop them all at once, and return those that have ended. The lock must not be held."""
        with ThreadPoolExecutor(max(1, len(stops))) as pool:
            ended = pool.map(lambda stop: stop_container(self.container(stop.holder), stop), stops)
            return [stop.holder for stop, has_ended in zip(stops, ended) if has_ended]

    # The rest is what a fake replaces.

    def now(self) -> datetime:
        return utc_now()

    def uptime(self) -> float:
        return time.monotonic()

    def repos_revision(self) -> str:
        return repos_revision()

    def is_set_up(self, repo: str) -> bool:
        return paths.repo_config_dir(repo).exists()

    def knows_loans(self) -> bool:
        return installed_programs_have("_grants/loans_file.py")

    def knows_the_pool(self) -> bool:
        return installed_programs_have("_grants/pool/claims.py")

    def live_devices(self) -> LiveDevices:
        return read_live_devices()

    def remember_engine(self) -> None:
        remember_engine_version()

    def holders(self, live: LiveDevices) -> list[Holder]:
        return find_holders(live)

    def container(self, holder: Holder) -> Container:
        return Container(holder)

    def fences(self) -> Fences:
        fences = {}
        for unit, properties in systemd.show(["gpugate-*.slice"], "ActiveState", "DevicePolicy", "DeviceAllow").items():
            repo = unit_names.repo_of_slice(unit)
            if repo and unit == unit_names.slice_of(repo) and properties["ActiveState"] == ["active"]:
                enforced = properties["DevicePolicy"] == ["closed"]
                fences[repo] = frozenset(properties.get("DeviceAllow", []) if enforced else ())
        return fences

    def set_fence(self, step: SetFence) -> None:
        # At run time only: an edited unit file changes what systemd shows and not what the kernel enforces, and device
        # numbers can change at boot. So each boot starts with every fence closed.
        rules = [f"DeviceAllow={rule}" for rule in ("", *sorted(step.rules))]
        systemd.systemctl("set-property", "--runtime", unit_names.slice_of(step.repo), "DevicePolicy=closed", *rules)


def operators_host() -> Host:
    """Act in the name of the account that logged in, not the root that it became."""
    with contextlib.suppress(OSError, KeyError, ValueError, OverflowError):
        login = os.environ.get("SUDO_USER") or pwd.getpwuid(int(Path("/proc/self/loginuid").read_text())).pw_name
        return Host(login)
    return Host(pwd.getpwuid(os.getuid()).pw_name)
