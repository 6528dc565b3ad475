"""The table of the warden's duties. Each lives with its subject, and `_base/duty.py` says what one is."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import NoReturn

from .._access.enforce import AccessKeeper
from .._access.host import WARDEN_ACCOUNT, Host
from .._access.pool.engines import Engines
from .._access.pool.gauges import Gauges
from .._access.pool.keeper import PoolKeeper
from .._access.revival import Reviver
from .._base import paths
from .._base.changes import Changes
from .._base.duty import Again, Duty
from .._base.errors import GpugateError
from .._cards.health import HealthKeeper
from .._cards.memory_cap import cap_container
from .._declare.stored import read_host_config
from .._report.fault_log import FaultLog
from .._report.history import Historian
from .._report.meter import Meter
from .._report.notify.notifier import Notifier
from .._report.sampler import Sampler
from .._repos.host_shells import follow_accounts, guard_nodes
from .._repos.members import follow_directory, member_uids
from .._repos.namespaces import follow_ids
from .._repos.network.align import NetworkKeeper
from .._repos.network.leases import PortKeeper
from .._repos.readers import align_readers
from .._repos.relays import open_relay
from .._repos.repair import keep_folder_modes, keep_sockets_and_modes
from .._repos.shared_layers import LayerSharer
from .._repos.storage.ballast import keep_ballast
from .._repos.storage.homes import HomeKeeper
from .._repos.storage.mounts import MountKeeper, keep_shared
from .._repos.storage.retired import Measurer
from .._repos.upgrades import UpgradeFollower
from .._system.ids import root_of
from .._system.inotify_limits import make_inotify_room
from .runner import Runner
from .switchboard import Handler, Switchboard


def watch() -> NoReturn:
    host, ports, health = Host(WARDEN_ACCOUNT), PortKeeper(), HealthKeeper()
    sampler = Sampler(health.hear)
    pool = PoolKeeper(host, Engines(ports, member_uids), Gauges(lambda: sampler.sample))
    duties: dict[str, Duty] = {
        "access": AccessKeeper(host).take_turn,
        "pool": pool.take_turn,
        "sampler": sampler.take_turn,
        "health": health.take_turn,
        "fault log": FaultLog().take_turn,
        "notifications": Notifier(lambda: sampler.sample).take_turn,
        "usage": Meter(lambda: sampler.sample).take_turn,
        "network": NetworkKeeper().take_turn,
        "shared ports": ports.follow_declaration,
        "folder modes": keep_folder_modes,
        "readers": align_readers,
        "login accounts": follow_accounts,
        "host shells": guard_nodes,
        "ballast": keep_ballast,
        "shared layers": LayerSharer().take_turn,
        "retired repos": Measurer().take_turn,
    }
    # What a gate may ask for, by verb.
    handlers: dict[str, Handler] = {
        "choose_ports": ports.choose,
        "claim_ports": ports.claim,
        "end_start": ports.end_start,
        "open_relay": open_relay,
        "start": pool.start,
        "leave": pool.leave,
        "want": pool.want,
        "renamed": pool.renamed,
    }
    # Each repo has its own of these, so that none waits for another's daemon or file server. A row makes one repo's.
    repo_duties: dict[str, Callable[[str], Duty]] = {
        "switchboard": lambda repo: Switchboard(handlers, repo).take_turn,
        "members": lambda repo: partial(follow_directory, repo),
        "revival": lambda repo: Reviver(repo).take_turn,
        "mounts": lambda repo: MountKeeper(repo).take_turn,
        "shared folders": lambda repo: partial(keep_shared, repo),
        "hooks": lambda repo: Switchboard({"cap": cap_container}, repo, paths.hook_socket(repo), _root(repo)).take_turn,
        "ids": lambda repo: partial(follow_ids, repo),
        "homes": lambda repo: HomeKeeper(repo).take_turn,
        "shared ports": lambda repo: partial(ports.follow_containers, repo),
        "sockets and modes": lambda repo: partial(keep_sockets_and_modes, repo),
        "history": lambda repo: Historian(repo).take_turn,
        "engine upgrades": lambda repo: UpgradeFollower(repo).take_turn,
    }
    with contextlib.suppress(GpugateError, OSError):
        make_inotify_room(Changes(check_mode=False))
    runner = Runner()
    runner.keep({**duties, "repos": _EachRepo(runner, repo_duties).take_turn})
    while True:
        runner.run_once()


def _root(repo: str) -> int:
    return root_of(read_host_config().repos[repo].number)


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
