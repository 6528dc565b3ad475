"""What an upgrade would do on this host. Whatever can fail before the drain fails here."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .._access.containers import all_containers, find_holders, stored_container
from .._access.holders import Holder
from .._base import paths
from .._base.changes import Changes
from .._base.codec import Codec
from .._base.commands import within
from .._base.errors import GpugateError
from .._base.times import duration_text
from .._cards.inventory import take_inventory
from .._cards.live import read_live_devices
from .._cards.load import take_reading
from .._cards.machine import DRIVER_TIMEOUT, read_machine
from .._declare.hardware import DriverRequest
from .._declare.stored import HostConfig, read_host_config
from .._system.engine.legacy_hook import endangered_containers
from .._system.machine import boot_id
from .boot import read_boot
from .images import check_images
from .installer import Installer, forbids_holds, refuse
from .managers import driver_packages
from .packages import Versions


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


@contextlib.contextmanager
def open_installer(request: DriverRequest, changes: Changes) -> Iterator[Installer]:
    with driver_packages(changes.check_mode) as packages:
        yield Installer(request, packages, read_boot(), read_machine().cards_of("nvidia"))


def nvidia_cards() -> list[dict[str, Any]]:
    inventory = take_inventory(read_machine(), DRIVER_TIMEOUT, check_mode=True)
    return [gpu for gpu in inventory["gpus"] if gpu["vendor"] == "nvidia"]


def must_install(wanted: Versions, installed: Versions, upgrade: Upgrade) -> bool:
    return upgrade.is_installing or not wanted.items() <= installed.items()


def plan(request: DriverRequest, changes: Changes) -> dict[str, Any]:
    machine = read_machine()
    if machine.is_wsl or not machine.has_nvidia_gpu:
        return _outcome(["Nothing to do: this host has no NVIDIA card whose driver Linux installs."])
    if not (request.version and request.packages):
        raise GpugateError(
            "Set gpugate_driver_version and gpugate_driver_packages, like 580.95.05 and [nvidia-open], for this host."
        )
    if not paths.HOST_CONFIG.exists():
        raise GpugateError(f"This host has not been set up: it has no {paths.HOST_CONFIG}. Run site.yml.")
    with open_installer(request, changes) as installer:
        return _plan(installer, changes)


def _plan(installer: Installer, changes: Changes) -> dict[str, Any]:
    request, under_way, gpus = installer.request, read_upgrade(), nvidia_cards()
    upgrade = under_way or Upgrade()
    loaded = next((gpu["driver_version"] for gpu in gpus if gpu["driver_version"]), None)
    # It fails where nothing could be held.
    installer.packages.held()
    wanted = installer.wanted(upgrade.companions, refresh=True)
    is_to_install = must_install(wanted, installer.packages.installed(), upgrade)
    is_to_reboot = is_to_install or loaded != request.version or upgrade.install_boot == boot_id()
    if not is_to_install:
        objections = installer.against_next_boot()
        if is_to_reboot:
            refuse(objections, "A reboot would leave this host with no driver.")
        changes.warnings += [f"Do not reboot this host yet. {objection}" for objection in objections]
        installer.hold(changes)
    if not (is_to_reboot or under_way):
        return _outcome([f"Nothing to upgrade: driver {loaded} is installed and loaded."])

    steps = [check_images(request, gpus, changes), _describe_wait(request)] if is_to_reboot else []
    if upgrade.is_installing:
        # What is half done would fail a rehearsal, which the step `install` makes once it has mended that.
        steps.append(f"Finish installing {_listed(wanted)}.")
    elif is_to_install:
        steps += _prepare_install(installer, wanted, changes)
    steps += ["Reboot."] if is_to_reboot else []
    steps += ["Regenerate the specs, and start a container on each card.", "Lift the drain."]
    changes.actions += [f"upgrade the driver to {request.version}"] if changes.check_mode else []
    heading = (
        f"{'Resume the upgrade' if under_way else 'Upgrade'} from {loaded or 'no working driver'} to {request.version}:"
    )
    return _outcome([heading, *(f"  - {step}" for step in steps)], is_due=True, must_reboot=is_to_reboot)


def _prepare_install(installer: Installer, wanted: Versions, changes: Changes) -> Iterator[str]:
    wanted, transaction = installer.rehearse(wanted)
    if not changes.check_mode:
        installer.packages.download(wanted, installer.request.version)
    is_unheld = forbids_holds(transaction.applied_to(installer.packages.installed()))
    yield f"{'Install' if is_unheld else 'Install and hold'} {_listed(wanted)}."
    if transaction.removes:
        yield f"That removes {', '.join(transaction.removes)}."
    yield f"Make sure that kernel {installer.boot.next_kernel(transaction.installs)} can load the new module."


def _listed(packages: Versions) -> str:
    return ", ".join(f"{name} {version}" for name, version in packages.items())


def _describe_wait(request: DriverRequest) -> str:
    jobs = ", ".join(find_jobs(read_host_config()).names) or "none at the moment"
    then = "stop them" if request.on_timeout == "stop" else "fail, and stop nothing"
    return f"Drain, and wait up to {duration_text(request.wait)} for the jobs ({jobs}). After that, {then}."


def _outcome(lines: Sequence[str], is_due: bool = False, must_reboot: bool = False) -> dict[str, Any]:
    return {"plan": "\n".join(lines), "is_due": is_due, "must_reboot": must_reboot}
