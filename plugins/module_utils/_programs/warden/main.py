"""The one process that acts between Ansible runs."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import Path
from typing import NoReturn

from ..._cdi.specs import Catalog
from ..._common import paths
from ..._common.errors import GpugateError
from ..._common.times import utc_now
from ..._enforcement.containers import find_holders, stop_holders
from ..._enforcement.live_devices import evidence, read_live_devices
from ..._enforcement.reconcile import reconcile
from ..._grants.grant import EXPIRED
from ..._grants.holders import revoked_holders
from ..._grants.ledger import Ledger
from ..._repos.network.reconcile import align_network
from ..._repos.storage.reconcile import align_view
from ..._repos.storage.view import shared_directories
from ..._system import systemd, unit_names
from ..._system.docker.stored_containers import read_containers
from ..._system.host_config import read_host_config
from ..._system.inotify import FolderWatch

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0
_NETWORK_SECONDS = 5.0
_RECHECK_SECONDS = 60.0
_RETRY_SECONDS = 5.0


def watch() -> NoReturn:
    """Each duty has a thread, so that a handover that holds the grants' lock delays no other."""
    _attempt(_wake_repos)
    grants_changed = threading.Event()
    duties = (_keep_network, _keep_sockets_shared, lambda: _act_on_revocations(grants_changed))
    for duty in duties:
        threading.Thread(target=_or_die, args=(duty,), daemon=True).start()
    _keep_grants(grants_changed)


def _or_die(duty: Callable[[], None]) -> None:
    try:
        duty()
    except Exception:
        log.exception("The warden failed, and systemd starts it again.")
        os._exit(1)


def _attempt(step: Callable[[], object]) -> None:
    try:
        step()
    except (GpugateError, OSError) as error:
        log.error("%s", error)


def _wake_repos() -> None:
    """Only a running daemon honours restart policies, so start those that have any."""
    config = read_host_config()
    for repo in config.repos:
        if any(container.has_restart_policy for container in read_containers(config.engine_data(repo))):
            systemd.systemctl("start", "--no-block", unit_names.engine(repo))


def _keep_network() -> None:
    """Other firewall tools flush every table, and DHCP changes the host's resolvers."""
    while True:
        _attempt(align_network)
        time.sleep(_NETWORK_SECONDS)


def _keep_sockets_shared() -> None:
    def share() -> None:
        for repo in read_host_config().repos:
            align_view(repo, folders)

    folder_watch = FolderWatch()
    while True:
        folders = shared_directories()
        _attempt(share)
        folder_watch.sleep({Path(folder).parent for folder in folders}, _LOOK_SECONDS)


def _keep_grants(changed: threading.Event) -> NoReturn:
    folder_watch, catalog = FolderWatch(), Catalog({}, ())
    seen, due = None, 0.0
    next_end: datetime | None = None
    while True:
        current = _fingerprint([paths.GRANTS, *evidence(catalog)])
        if current != seen or time.monotonic() >= due or (next_end and utc_now() >= next_end):
            seen, next_end = current, None
            try:
                store, live = reconcile()
            except (GpugateError, OSError) as error:
                log.error("%s", error)
                due = time.monotonic() + _RETRY_SECONDS
            else:
                catalog, due = live.catalog, time.monotonic() + _RECHECK_SECONDS
                next_end = min((g.until for g in store.grants if g.until and g.state != EXPIRED), default=None)
            changed.set()
        until_end = (next_end - utc_now()).total_seconds() if next_end else _LOOK_SECONDS
        folder_watch.sleep((paths.CDI_DIR, Path("/dev"), Path("/dev/dri")), max(0, min(_LOOK_SECONDS, until_end)))


def _act_on_revocations(changed: threading.Event) -> None:
    reported: set[str] = set()

    def act() -> None:
        ledger = Ledger(paths.GRANTS)
        # Without the lock, a container that starts on a brand-new grant could be judged by the old store.
        with ledger.lock():
            store = ledger.read()
            # A store that has gone is an accident, and no reason to stop anyone's job.
            holders = find_holders(read_live_devices()) if paths.GRANTS.exists() else []
        revoked = revoked_holders(holders, store.grants, utc_now())
        for holder in revoked:
            if holder.id not in reported:
                log.warning("The grant has ended for %s; on_revoke is %s.", holder, store.on_revoke)
        reported.clear()
        reported.update(holder.id for holder in revoked)
        if store.on_revoke == "stop":
            for holder in stop_holders(revoked, store.grace_seconds):
                log.error("%s did not stop in time, and will be tried again.", holder)

    while changed.wait():
        changed.clear()
        _attempt(act)


def _fingerprint(files: Iterable[Path]) -> list[tuple[object, ...]]:
    marks: list[tuple[object, ...]] = []
    for file in files:
        try:
            status = file.stat()
        except OSError:
            continue
        # A device's times change with use.
        marks.append((file, status.st_ino, status.st_rdev or (status.st_mtime_ns, status.st_size)))
    return marks
