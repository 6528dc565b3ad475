"""The plan of an upgrade, and the install that follows it. Whatever can fail before the drain fails in the plan."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from .._base import paths
from .._base.changes import Changes
from .._base.errors import GpugateError
from .._base.times import duration_text
from .._cards.machine import read_machine
from .._declare.stored import read_host_config
from .._declare.variables import DriverRequest
from .._system import systemd
from .._system.machine import boot_id
from .boot import read_boot
from .drain import FABRIC_MANAGER, Upgrade, find_jobs, nvidia_cards, read_upgrade, require_upgrade, write_upgrade
from .images import check_images
from .installer import Installer, forbids_holds, refuse
from .managers import driver_packages
from .packages import Versions


@contextlib.contextmanager
def _installer(request: DriverRequest, changes: Changes) -> Iterator[Installer]:
    with driver_packages(changes.check_mode) as packages:
        yield Installer(request, packages, read_boot(), read_machine().cards_of("nvidia"))


def _must_install(wanted: Versions, installed: Versions, upgrade: Upgrade) -> bool:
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
    with _installer(request, changes) as installer:
        return plan_with(installer, changes)


def plan_with(installer: Installer, changes: Changes) -> dict[str, Any]:
    request, under_way, gpus = installer.request, read_upgrade(), nvidia_cards()
    upgrade = under_way or Upgrade()
    loaded = next((gpu["driver_version"] for gpu in gpus if gpu["driver_version"]), None)
    # It fails where nothing could be held.
    installer.packages.held()
    wanted = installer.wanted(upgrade.companions, refresh=True)
    is_to_install = _must_install(wanted, installer.packages.installed(), upgrade)
    is_to_reboot = is_to_install or loaded != request.version or upgrade.install_boot == boot_id()
    if not is_to_install:
        # A hold may be what keeps the module away.
        installer.hold(changes)
        objections = installer.against_next_boot()
        if is_to_reboot:
            refuse(objections, "A reboot would leave this host with no driver.")
        changes.warnings += [f"Do not reboot this host yet. {objection}" for objection in objections]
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


def install(request: DriverRequest, changes: Changes) -> dict[str, Any]:
    upgrade = require_upgrade()
    with _installer(request, changes) as installer:
        packages, wanted = installer.packages, installer.wanted(upgrade.companions, refresh=False)
        if _must_install(wanted, packages.installed(), upgrade):
            if not changes.check_mode:
                packages.mend()
                # Days may have passed since the plan.
                wanted, _transaction = installer.rehearse(wanted)
            upgrade = replace(upgrade, install_boot=boot_id())
            write_upgrade(replace(upgrade, is_installing=True), changes)
            changes.do(f"install {', '.join(wanted)}", packages.install, wanted, request.version)
            if upgrade.had_fabric_manager:
                # A package of another name may have taken the unit over, and NVIDIA's do not enable it.
                changes.do(f"enable {FABRIC_MANAGER}", systemd.systemctl, "enable", "--no-reload", FABRIC_MANAGER)
            write_upgrade(replace(upgrade, is_installing=False), changes)
        installer.hold(changes)
    return {} if changes.check_mode else check_boot(request, changes)


def check_boot(request: DriverRequest, changes: Changes) -> dict[str, Any]:
    """A build by DKMS can fail without failing the install."""
    with _installer(request, changes) as installer:
        if objections := installer.against_next_boot():
            changes.failure = " ".join(["The host was not rebooted, since it would have no driver.", *objections])
    return {}
