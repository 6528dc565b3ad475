"""What an upgrade would do on this host. Whatever can fail before the drain fails here."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .._access.containers import all_containers, find_holders, stored_container
from .._access.holders import Holder
from .._base import paths
from .._base.cdi_names import NVIDIA_KIND
from .._base.changes import Changes
from .._base.codec import DamagedError, read_document
from .._base.commands import within
from .._base.errors import GpugateError
from .._base.files import to_json
from .._base.times import duration_text
from .._base.versions import parse_version
from .._cards.inventory import take_inventory
from .._cards.live import read_live_devices
from .._cards.load import take_reading
from .._cards.machine import DRIVER_TIMEOUT, read_machine
from .._cards.toolkit import package_manager
from .._declare.hardware import DriverRequest
from .._declare.stored import HostConfig, read_host_config
from .._images.container_check import ImageFinding, check_container
from .._images.cuda.cards import driver_ceiling
from .._system import systemd, unit_names
from .._system.engine.api import ask
from .._system.engine.files import read_containers
from .._system.machine import boot_id
from .._system.reload_guard import endangered_containers
from .packages import AptDriver, DnfDriver, DriverPackages, Versions, at_version, choose, companions

_CURE = "Remove it, which lifts the drain, and run playbooks/driver.yml again."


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


def read_upgrade() -> Upgrade | None:
    document = read_document(paths.DRIVER_UPGRADE, 1, _CURE)
    try:
        return None if document is None else Upgrade(**{key: document[key] for key in asdict(Upgrade())})
    except KeyError as error:
        raise DamagedError(paths.DRIVER_UPGRADE, f"is unreadable (it lacks {error}). {_CURE}") from error


def write_upgrade(upgrade: Upgrade, changes: Changes) -> None:
    changes.write(paths.DRIVER_UPGRADE, to_json({"format": 1, **asdict(upgrade)}))


Cards = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Casualty:
    text: str
    # The image cannot run, and a container has it with a card.
    is_blocking: bool


def check_images(config: HostConfig, gpus: Cards, driver: str, check_mode: bool) -> Iterator[Casualty]:
    running = systemd.running_units(unit_names.engine("*"))
    for repo in sorted(config.repos):
        stored = read_containers(config.engine_data(repo))
        users = [each for each in stored if any(name.startswith(NVIDIA_KIND) for name in each.cdi_names)]
        # Asking a stopped daemon starts it.
        if unit_names.engine(repo) in running or (users and not check_mode):
            yield from _check_repo(repo, {each.id: each.name for each in users}, gpus, driver)
        elif users:
            yield Casualty(f"The images of repo {repo} were not checked, since its daemon is not running.", False)


def worsening(image: Mapping[str, Any], history: Cards, gpus: Cards, driver: str) -> ImageFinding | None:
    """`image` and `history` are as the engine gives them. What is as bad already is no reason to keep a driver."""

    def judge(cards: Cards) -> ImageFinding | None:
        config, steps = image.get("Config") or {}, history[::-1]
        return check_container(
            image_env=config.get("Env") or [],
            image_labels=config.get("Labels") or {},
            history=[step.get("CreatedBy", "") for step in steps],
            container_env=[],
            gpus=cards,
            platform="native",
            machine=os.uname().machine,
            architecture=image.get("Architecture") or "",
            sizes=[step.get("Size") or 0 for step in steps],
        )

    before = judge(gpus)
    after = judge([{**gpu, "state": "ok", "driver_version": driver, "cuda_version": None} for gpu in gpus])
    return after if after and (before is None or after.incompatible > before.incompatible) else None


def _check_repo(repo: str, users: Mapping[str, str], gpus: Cards, driver: str) -> Iterator[Casualty]:
    def get(target: str) -> Any:
        return ask(paths.engine_socket(repo), "GET", target, timeout=120)

    containers = [each for each in get("/containers/json?all=1") if each["Id"] in users]
    for listed in get("/images/json"):
        image = listed["Id"]
        if finding := worsening(get(f"/images/{image}/json"), get(f"/images/{image}/history") or [], gpus, driver):
            names = ", ".join(sorted(users[each["Id"]] for each in containers if each["ImageID"] == image))
            title, use = (listed.get("RepoTags") or [image])[0], f"used by {names}" if names else "in no container"
            yield Casualty(f"{title} of repo {repo}, {use}: {finding.message}", finding.incompatible and bool(names))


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
