"""Starting the duties. Each has a thread, so that one that waits for a lock or a container delays no other."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable
from typing import NoReturn

from ..._enforcement.host import WARDEN_ACCOUNT, Host
from ..._repos.relays import open_relay
from .duty import attempt
from .grants import keep_grants
from .health import HealthKeeper
from .history import keep_histories
from .host_shells import keep_shells_off_cards
from .members import keep_members
from .mounts import keep_folders_shared, keep_mounts
from .network import keep_network, keep_sockets
from .outages import keep_masks
from .pool.duty import PoolDuty
from .pool.engines import Engines
from .ports import PortKeeper
from .requests import Handler, answer_gates
from .retired import measure_retired_repos
from .revocations import act_on_revocations
from .sampler import sample_the_cards
from .upgrades import follow_upgrades
from .wake import revive_jobs, wake_repos

log = logging.getLogger(__name__)

_DUTIES = (
    keep_network,
    keep_sockets,
    keep_mounts,
    keep_members,
    keep_folders_shared,
    keep_masks,
    revive_jobs,
    follow_upgrades,
    measure_retired_repos,
    keep_shells_off_cards,
    keep_histories,
)


def watch() -> NoReturn:
    attempt(wake_repos)
    host, grants_changed = Host(WARDEN_ACCOUNT), threading.Event()
    ports, health = PortKeeper(), HealthKeeper()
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
    for duty in (
        *_DUTIES,
        ports.keep,
        health.keep,
        lambda: sample_the_cards([lambda reading: health.hear(reading.gpus)]),
        pool.keep,
        lambda: act_on_revocations(host, grants_changed),
        lambda: answer_gates(handlers),
    ):
        threading.Thread(target=_or_die, args=(duty,), daemon=True).start()
    keep_grants(host, grants_changed)


def _or_die(duty: Callable[[], None]) -> None:
    try:
        duty()
    except Exception:
        log.exception("The warden failed, and systemd starts it again.")
        os._exit(1)
