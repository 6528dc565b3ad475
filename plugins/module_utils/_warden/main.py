"""The table of the warden's duties. Each lives with its subject, and `_base/duty.py` says what one is."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import NoReturn

from .._access.host import WARDEN_ACCOUNT, Host
from .._access.pool.engines import Engines
from .._access.pool.keeper import PoolDuty
from .._base import paths
from .._base.changes import Changes
from .._base.duty import Again, Duty
from .._cards.health import HealthKeeper
from .._declare.stored import read_host_config
from .._report.history import Historian
from .._report.meter import Meter
from .._report.sampler import Sampler
from .._repos.host_shells import keep_shells_off_cards
from .._repos.members import follow_directory
from .._repos.network.align import NetworkKeeper
from .._repos.network.leases import PortKeeper
from .._repos.relays import open_relay
from .._repos.repair import keep_folder_modes, keep_sockets_and_modes
from .._repos.storage.mounts import MountKeeper, keep_folders_shared
from .._repos.storage.retired import Measurer
from .._repos.upgrades import UpgradeFollower
from .duty import attempt
from .grants import keep_grants
from .outages import keep_masks
from .revocations import act_on_revocations
from .runner import Runner
from .switchboard import Handler, Switchboard
from .wake import revive_jobs, wake_repos

log = logging.getLogger(__name__)

_DUTIES: dict[str, Duty] = {
    "network": NetworkKeeper().take_turn,
    "folder modes": keep_folder_modes,
    "host shells": keep_shells_off_cards,
    "retired repos": Measurer().take_turn,
}
# Each repo has its own of these, so that none waits for another's daemon or file server. A row makes one repo's.
_REPO_DUTIES: dict[str, Callable[[str], Duty]] = {
    "members": lambda repo: partial(follow_directory, repo),
    "mounts": lambda repo: MountKeeper(repo).take_turn,
    "shared folders": lambda repo: partial(keep_folders_shared, repo),
    "sockets and modes": lambda repo: partial(keep_sockets_and_modes, repo),
    "history": lambda repo: Historian(repo).take_turn,
    "engine upgrades": lambda repo: UpgradeFollower(repo).take_turn,
}
_LOOPS = (
    keep_masks,
    revive_jobs,
)


def watch() -> NoReturn:
    attempt(wake_repos)
    host, grants_changed = Host(WARDEN_ACCOUNT), threading.Event()
    ports, health = PortKeeper(), HealthKeeper()
    sampler = Sampler(health.hear)
    pool = PoolDuty(host, Engines(ports))
    # What a gate may ask for, by verb.
    handlers: dict[str, Handler] = {
        "choose_ports": ports.choose,
        "claim_ports": ports.claim,
        "end_start": ports.end_start,
        "open_relay": open_relay,
        "start": pool.start,
        "leave": pool.leave,
    }
    runner = Runner()
    repo_duties: dict[str, Callable[[str], Duty]] = {
        **_REPO_DUTIES,
        "shared ports": lambda repo: partial(ports.follow_containers, repo),
        "switchboard": lambda repo: Switchboard(handlers, repo).take_turn,
    }
    runner.keep({**_DUTIES, "shared ports": ports.follow_declaration})
    runner.keep({"sampler": sampler.take_turn, "health": health.take_turn})
    runner.keep({"usage": Meter(lambda: sampler.sample).take_turn})
    runner.keep({"repos": _EachRepo(runner, repo_duties).take_turn})
    for duty in (
        *_LOOPS,
        pool.keep,
        lambda: act_on_revocations(host, grants_changed),
    ):
        threading.Thread(target=_or_die, args=(duty,), daemon=True).start()
    threading.Thread(target=_or_die, args=(lambda: keep_grants(host, grants_changed),), daemon=True).start()
    while True:
        runner.run_once()


class _EachRepo:
    """The duty that gives each repo its duties."""

    def __init__(self, runner: Runner, makers: Mapping[str, Callable[[str], Duty]]) -> None:
        self._runner, self._makers = runner, makers
        self._repos: set[str] = set()

    def take_turn(self, _changes: Changes) -> Again:
        repos = set(read_host_config().repos)
        self._runner.dismiss([f"{name} of {repo}" for repo in self._repos - repos for name in self._makers])
        for repo in repos - self._repos:
            self._runner.keep({f"{name} of {repo}": make(repo) for name, make in self._makers.items()})
        self._repos = repos
        return Again(60, files=[paths.HOST_CONFIG])


def _or_die(duty: Callable[[], None]) -> None:
    try:
        duty()
    except Exception:
        log.exception("The warden failed, and systemd starts it again.")
        os._exit(1)
