"""The drain of an upgrade: its record, whose presence drains the host, the jobs that it waits for, and its end."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, field, replace
from typing import Any

from .._access.admission import read_admission
from .._access.containers import all_containers, find_holders, stored_container
from .._access.enforce import put_on_record, reconcile
from .._access.holders import Holder
from .._access.host import operators_host
from .._access.ledger import LedgerFile
from .._access.stops import Stop
from .._base import paths
from .._base.changes import Changes
from .._base.codec import Codec
from .._base.commands import within
from .._base.errors import GpugateError
from .._base.times import duration_text, utc_now
from .._base.wishes import as_typed, own_wish
from .._cards.gpu import WORKING
from .._cards.inventory import take_inventory
from .._cards.live import read_live_devices
from .._cards.load import take_reading
from .._cards.machine import DRIVER_TIMEOUT, read_machine
from .._declare.stored import HostConfig, read_host_config
from .._declare.variables import DriverRequest
from .._repos.shutdown import LONGEST_SHUTDOWN_SECONDS, grace_seconds
from .._system import systemd
from .._system.engine.api import ask
from .._system.engine.legacy_hook import endangered_containers
from .managers import driver_packages
from .packages import companions

FABRIC_MANAGER = "nvidia-fabricmanager.service"
# One call waits no longer, so that a connection need not last for days.
WAIT_SLICE_SECONDS = 60
# A start that the gate cleared just before the drain shows by then.
_SETTLE_SECONDS = 2


@dataclass(frozen=True)
class Upgrade:
    # As things were before it began: the kinds of disabling fault of each working card, by its UUID.
    cards: dict[str, list[str]] = field(default_factory=dict)
    companions: list[str] = field(default_factory=list)
    had_fabric_manager: bool = False
    # The boot in which packages were last touched, and whether that was finished.
    install_boot: str = ""
    is_installing: bool = False
    # The repo and id of each container with a restart policy that was stopped, and is to be started again.
    services: list[list[str]] = field(default_factory=list)


_UPGRADE = Codec(Upgrade, 1, "Remove it, which lifts the drain, and run playbooks/driver.yml again.")


def read_upgrade() -> Upgrade | None:
    return _UPGRADE.read(paths.DRIVER_UPGRADE)


def write_upgrade(upgrade: Upgrade, changes: Changes) -> None:
    changes.write(paths.DRIVER_UPGRADE, _UPGRADE.text(upgrade))


@dataclass(frozen=True)
class Jobs:
    containers: list[Holder]
    # What uses a card from outside the gate. gpugate never signals it.
    outsiders: list[str]

    @property
    def names(self) -> list[str]:
        return [*(f"container {each.container} of repo {each.repo}" for each in self.containers), *self.outsiders]


def find_jobs(config: HostConfig) -> Jobs:
    return Jobs(find_containers(config), _outsiders())


def find_containers(config: HostConfig) -> list[Holder]:
    """One with no card counts too, unless a restart policy brings it back."""
    holders = {holder.id: holder for holder in find_holders(read_live_devices(), config)}
    for repo in config.repos:
        for container in all_containers(repo):
            if not stored_container(repo, container.id, config).has_restart_policy:
                holders.setdefault(container.id, container)
    return list(holders.values())


def _outsiders() -> list[str]:
    found = []
    # A driver that hangs is a reason for a new one, and runs nobody's work.
    with contextlib.suppress(GpugateError):
        reading = within(DRIVER_TIMEOUT, "The driver", lambda: take_reading(read_machine()))
        found = [
            f"process {process.pid} of {process.account or 'a container'}, outside the gate"
            for load in reading.loads.values()
            for process in load.outsiders
        ]
    found += [f"container {name} of the machine's own Docker" for name in endangered_containers()]
    return list(dict.fromkeys(found))


def nvidia_cards() -> list[dict[str, Any]]:
    inventory = take_inventory(read_machine(), DRIVER_TIMEOUT, check_mode=True)
    return [gpu for gpu in inventory["gpus"] if gpu["vendor"] == "nvidia"]


def drain(request: DriverRequest, changes: Changes) -> dict[str, Any]:
    if read_upgrade() is None:
        with driver_packages(changes.check_mode) as packages:
            present = [name for name in packages.installed() if companions([name], request.version)]
        working = [gpu for gpu in nvidia_cards() if gpu["state"] in WORKING]
        cards = {gpu["uuid"]: [each["kind"] for each in gpu["faults"] if each["is_disabling"]] for gpu in working}
        with _locked(changes):
            write_upgrade(Upgrade(cards, present, bool(systemd.running_units(FABRIC_MANAGER))), changes)
        _enforce(changes)
        time.sleep(_SETTLE_SECONDS)
    return {"deadline": time.time() + request.wait, "retries": request.wait // WAIT_SLICE_SECONDS + 2}


def wait(request: DriverRequest, deadline: float, changes: Changes) -> dict[str, Any]:
    config, slice_end = read_host_config(), min(deadline, time.time() + WAIT_SLICE_SECONDS)
    while find_containers(config) and time.time() < slice_end:
        time.sleep(1)
    jobs = find_jobs(config)
    if jobs.names and time.time() < deadline:
        time.sleep(max(0, slice_end - time.time()))
        return {"jobs": jobs.names, "is_waiting": True}
    if jobs.names and request.on_timeout == "fail":
        changes.failure = (
            f"After {duration_text(request.wait)}, these still run: {', '.join(jobs.names)}. Nothing was stopped. "
            "Let them end, give a longer gpugate_driver_wait, or pass -e gpugate_driver_on_timeout=stop."
        )
    elif jobs.names:
        _stop(jobs.containers, changes)
        changes.warnings += [f"The reboot will end {outsider}." for outsider in jobs.outsiders]
    return {"jobs": jobs.names, "is_waiting": False}


def lift(request: DriverRequest, changes: Changes) -> dict[str, Any]:
    upgrade = read_upgrade()
    if upgrade is None:
        return {}
    with _locked(changes):
        changes.remove(paths.DRIVER_UPGRADE)
    _enforce(changes)
    for repo, container_id in upgrade.services:
        service = stored_container(repo, container_id)
        with changes.warning_of(
            f"Container {service.name} of repo {repo} was stopped for the upgrade, and stays down."
        ):
            changes.do(f"start container {service.name} of repo {repo}", _start, repo, container_id)
    return {}


def _stop(containers: list[Holder], changes: Changes) -> None:
    stored = {each: stored_container(each.repo, each.id) for each in containers}
    reason = "playbooks/driver.yml was told to stop the remaining jobs for a driver upgrade"
    stops = [Stop(each, reason, grace_seconds(stored[each].stop_seconds, LONGEST_SHUTDOWN_SECONDS)) for each in stored]
    changes.actions += [f"stop container {each.container} of repo {each.repo}" for each in containers]
    if changes.check_mode:
        return
    host, upgrade = operators_host(), require_upgrade()
    # A stop by hand ends a restart policy, even across a reboot.
    services = [[each.repo, each.id] for each in containers if stored[each].has_restart_policy]
    with host.lock():
        write_upgrade(replace(upgrade, services=[*upgrade.services, *services]), changes)
        stops = put_on_record(host, stops)
    ended = host.stop(stops)
    changes.warnings += [f"The reboot will end {each}, which did not stop." for each in containers if each not in ended]


def _start(repo: str, container_id: str) -> None:
    admission, names = read_admission(paths.LEDGER, repo, utc_now()), stored_container(repo, container_id).cdi_names
    for refusal in filter(None, map(admission.refusal, map(as_typed, names))):
        raise GpugateError(refusal)
    # One of the pool's needs a new claim, which the gate asks for.
    socket = paths.gate_socket(repo) if own_wish(names) else paths.engine_socket(repo)
    ask(socket, "POST", f"/containers/{container_id}/start", timeout=300)


def require_upgrade() -> Upgrade:
    upgrade = read_upgrade()
    if upgrade is None:
        raise GpugateError("This host is not drained for an upgrade: another run has cancelled or finished it.")
    return upgrade


def _enforce(changes: Changes) -> None:
    """The warden would, a moment later."""
    if not changes.check_mode:
        reconcile(operators_host(), changes)


def _locked(changes: Changes) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if changes.check_mode else LedgerFile(paths.LEDGER).lock()
