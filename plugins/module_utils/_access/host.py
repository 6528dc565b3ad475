"""All that enforcing grants does to a host. Tests put a fake in its place."""

from __future__ import annotations

import contextlib
import os
import pwd
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from .._base import paths
from .._base.times import utc_now
from .._cards.live import LiveDevices, read_live_devices
from .._declare.stored import repos_revision
from .._system import systemd, unit_names
from .._system.engine.programs import remember_engine_version
from .._system.programs import installed_programs_have
from .fence import Fences, SetFence, fence_steps, open_numbers, wanted_fences
from .grants import Grant
from .holders import Holder, revoked_holders, why_revoked
from .ledger import Ledger, Store
from .planning import hand_over
from .pool.claims import Claim, claims_path
from .pool.standing import claimed_grants, read_claims, with_claims
from .pool.terms import Terms, terms_path, write_terms
from .stops import Container, Stop, StopRecord, find_holders, stop_container


@dataclass(frozen=True)
class Situation:
    store: Store
    live: LiveDevices
    holders: Sequence[Holder]
    fences: Fences
    now: datetime
    # The claims that hold cards of the pool, and its terms where there are any that can be read.
    claims: Sequence[Claim] = ()
    terms: Terms | None = None

    def holders_under(self, grants: Sequence[Grant]) -> list[Holder]:
        """Whether a claim stands depends on the grants, since the pool's cards are among them."""
        return with_claims(self.holders, self.claims, self.terms, grants, self.now)

    def fence_steps(self, grants: Sequence[Grant]) -> list[SetFence]:
        holders, claimed = self.holders_under(grants), claimed_grants(self.claims, self.terms, grants, self.now)
        return fence_steps(self.fences, wanted_fences(grants, holders, self.fences, self.live, self.now, claimed))

    def with_loans_moved(self, store: Store) -> Store:
        """A repo is on a card while its fence is open to it, and while a job that is to be stopped still runs there."""
        occupied = {repo: self.live.cards_behind(open_numbers(rules)) for repo, rules in self.fences.items()}
        for holder in self.holders if store.on_revoke == "stop" else ():
            occupied[holder.repo] = occupied.get(holder.repo, frozenset()) | holder.cards
        return replace(store, grants=hand_over(store.grants, occupied, self.live.card_map, self.now))

    def stops(self, store: Store) -> list[Stop]:
        """Return the stops that the store calls for."""
        if store.on_revoke != "stop":
            return []
        return [
            Stop(holder, why_revoked(holder, store.grants, self.now), store.grace_seconds)
            for holder in revoked_holders(self.holders_under(store.grants), store.grants, self.now)
        ]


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
        return installed_programs_have("_access/ledger.py")

    def knows_the_pool(self) -> bool:
        return installed_programs_have("_access/pool/claims.py")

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


class Rehearsal(Host):
    def __init__(self, host: Host) -> None:
        super().__init__(host.account)
        self._situation = host.look()

    def lock(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def look(self) -> Situation:
        return self._situation

    def record(self, old: Store, new: Store) -> None:
        self._situation = replace(self._situation, store=new)

    def record_terms(self, terms: Terms) -> None:
        self._situation = replace(self._situation, terms=terms)

    def set_fence(self, step: SetFence) -> None:
        self._situation = replace(self._situation, fences={**self._situation.fences, step.repo: step.rules})

    def note_stops(self, stops: Sequence[Stop]) -> list[Stop]:
        return list(stops)

    def log_stops(self) -> None:
        """A rehearsal has noted none."""

    def stop(self, stops: Sequence[Stop]) -> list[Holder]:
        ended = [stop.holder for stop in stops]
        self._situation = replace(self._situation, holders=[h for h in self._situation.holders if h not in ended])
        return ended

    def is_set_up(self, repo: str) -> bool:
        """A real run of site.yml would have set it up by now."""
        return True
