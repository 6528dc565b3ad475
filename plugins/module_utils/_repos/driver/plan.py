"""What an upgrade would do on this host. Whatever can fail before the drain fails here."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._common import paths
from ..._common.changes import Changes
from ..._common.durations import duration_text
from ..._common.errors import GpugateError
from ..._common.versions import parse_version
from ..._cuda.cards import driver_ceiling
from ..._declaration.driver import DriverRequest
from ..._hardware.detect.machine import DRIVER_TIMEOUT, read_machine
from ..._hardware.driver.apt import AptDriver
from ..._hardware.driver.dnf import DnfDriver
from ..._hardware.driver.packages import DriverPackages, Versions, at_version, choose, companions
from ..._hardware.inventory import take_inventory
from ..._hardware.toolkit.source import package_manager
from ..._system.boot import boot_id
from ..._system.host_config import read_host_config
from ..maintenance.declared import require_current_programs
from .images import check_images
from .jobs import find_jobs
from .record import Upgrade, read_upgrade


@contextlib.contextmanager
def driver_packages(check_mode: bool) -> Iterator[DriverPackages]:
    manager = package_manager(read_machine())
    if manager is None or manager.name not in ("apt", "dnf"):
        raise GpugateError(
            "driver.yml installs with apt or dnf, and this host uses neither. Drain it by gpugate_drain."
        )
    with tempfile.TemporaryDirectory(prefix="gpugate-") as scratch:
        yield AptDriver(Path(scratch), check_mode) if manager.name == "apt" else DnfDriver()


def nvidia_cards() -> list[dict[str, Any]]:
    inventory = take_inventory(read_machine(), DRIVER_TIMEOUT, check_mode=True)
    return [gpu for gpu in inventory["gpus"] if gpu["vendor"] == "nvidia"]


def wanted_packages(request: DriverRequest, upgrade: Upgrade, packages: DriverPackages, refresh: bool) -> Versions:
    """A host that has them all needs no network."""
    installed = packages.installed()
    groups = companions([*installed, *upgrade.companions], request.version)
    with contextlib.suppress(GpugateError):
        return choose(request.packages, groups, request.version, installed, {})
    if refresh:
        packages.refresh()
    offered = packages.offered([*dict(request.packages), *(name for names in groups for name in names)])
    return choose(request.packages, groups, request.version, installed, offered)


def must_install(wanted: Versions, installed: Versions, upgrade: Upgrade) -> bool:
    return upgrade.is_installing or not wanted.items() <= installed.items()


def hold_driver(driver: str, packages: DriverPackages, changes: Changes) -> None:
    if loose := sorted(set(at_version(packages.installed(), driver)).difference(packages.held())):
        changes.do(f"hold {', '.join(loose)}", packages.hold, loose)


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
    require_current_programs("driver.yml")
    with driver_packages(changes.check_mode) as packages:
        return _plan(request, packages, changes)


def _plan(request: DriverRequest, packages: DriverPackages, changes: Changes) -> dict[str, Any]:
    under_way, gpus = read_upgrade(), nvidia_cards()
    upgrade = under_way or Upgrade()
    loaded = next((gpu["driver_version"] for gpu in gpus if gpu["driver_version"]), None)
    # It fails where nothing could be held.
    packages.held()
    wanted = wanted_packages(request, upgrade, packages, refresh=True)
    is_to_install = must_install(wanted, packages.installed(), upgrade)
    is_to_reboot = is_to_install or loaded != request.version or upgrade.install_boot == boot_id()
    if not (is_to_reboot or under_way):
        hold_driver(request.version, packages, changes)
        return _outcome([f"Nothing to upgrade: driver {loaded} is installed and loaded."])

    steps = [_check_images(request, gpus, changes), _describe_wait(request)] if is_to_reboot else []
    if is_to_install:
        # What an install left half done is mended by the next, and would fail a rehearsal.
        removed = [] if upgrade.is_installing else packages.rehearse(wanted, request.version)
        if not (changes.check_mode or upgrade.is_installing):
            packages.download(wanted, request.version)
        steps.append(f"Install and hold {', '.join(f'{name} {version}' for name, version in wanted.items())}.")
        steps += [f"That removes {', '.join(removed)}."] if removed else []
    steps += ["Reboot."] if is_to_reboot else []
    steps += ["Regenerate the specs, and start a container on each card.", "Lift the drain."]
    changes.actions += [f"upgrade the driver to {request.version}"] if changes.check_mode else []
    heading = (
        f"{'Resume the upgrade' if under_way else 'Upgrade'} from {loaded or 'no working driver'} to {request.version}:"
    )
    return _outcome([heading, *(f"  - {step}" for step in steps)], is_due=True, must_reboot=is_to_reboot)


def _check_images(request: DriverRequest, gpus: Sequence[Mapping[str, Any]], changes: Changes) -> str:
    if not driver_ceiling(parse_version(request.version) or ()):
        changes.warnings.append(f"This release does not know driver {request.version}, so few images can be judged.")
    found = list(check_images(read_host_config(), gpus, request.version, changes.check_mode))
    blocking = [casualty.text for casualty in found if casualty.is_blocking]
    if blocking and not request.allow_incompatible:
        raise GpugateError(
            f"These images would not run on driver {request.version}. {' '.join(blocking)} "
            "Remove their containers, or pass -e gpugate_driver_allow_incompatible=true."
        )
    changes.warnings += [f"With driver {request.version}: {casualty.text}" for casualty in found]
    return f"Check the repos' images: {'see the warnings' if found else 'none is found to suffer'}."


def _describe_wait(request: DriverRequest) -> str:
    jobs = ", ".join(find_jobs(read_host_config()).names) or "none at the moment"
    then = "stop them" if request.on_timeout == "stop" else "fail, and stop nothing"
    return f"Drain, and wait up to {duration_text(request.wait)} for the jobs ({jobs}). After that, {then}."


def _outcome(lines: Sequence[str], is_due: bool = False, must_reboot: bool = False) -> dict[str, Any]:
    return {"plan": "\n".join(lines), "is_due": is_due, "must_reboot": must_reboot}
