"""Which of the repos' images would suffer under another driver."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._base import paths
from .._base.cdi_names import NVIDIA_KIND
from .._base.changes import Changes
from .._base.errors import GpugateError
from .._base.versions import parse_version
from .._declare.stored import HostConfig, read_host_config
from .._declare.variables import DriverRequest
from .._images.container_check import ImageFinding, check_container
from .._images.cuda.cards import driver_ceiling
from .._system import systemd, unit_names
from .._system.engine.api import EngineRefusalError, ask
from .._system.engine.files import read_containers

Cards = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Casualty:
    text: str
    # The image cannot run, and a container has it with a card.
    is_blocking: bool


def check_images(request: DriverRequest, gpus: Cards, changes: Changes) -> str:
    """Return the line for the plan."""
    if not driver_ceiling(parse_version(request.version) or ()):
        changes.warnings.append(f"This release does not know driver {request.version}, so few images can be judged.")
    found = list(_casualties(read_host_config(), gpus, request.version, changes.check_mode))
    blocking = [casualty.text for casualty in found if casualty.is_blocking]
    if blocking and not request.allow_incompatible:
        raise GpugateError(
            f"These images would not run on driver {request.version}. {' '.join(blocking)} "
            "Remove their containers, or pass -e gpugate_driver_allow_incompatible=true."
        )
    changes.warnings += [f"With driver {request.version}: {casualty.text}" for casualty in found]
    return f"Check the repos' images: {'see the warnings' if found else 'none is found to suffer'}."


def _casualties(config: HostConfig, gpus: Cards, driver: str, check_mode: bool) -> Iterator[Casualty]:
    running = systemd.running_units(unit_names.engine("*"))
    for repo in sorted(config.repos):
        stored = read_containers(config.engine_data(repo))
        users = [each for each in stored if any(name.startswith(NVIDIA_KIND) for name in each.cdi_names)]
        # Asking a stopped daemon starts it.
        if unit_names.engine(repo) in running or (users and not check_mode):
            yield from check_repo(repo, {each.id: each.name for each in users}, gpus, driver)
        elif users:
            yield Casualty(f"The images of repo {repo} were not checked, since its daemon is not running.", False)


def worsening(image: Mapping[str, Any], history: Cards, gpus: Cards, driver: str) -> ImageFinding | None:
    """`image` and `history` are as the engine gives them. What is as bad already is no reason to keep a driver."""

    def judge(cards: Cards) -> ImageFinding | None:
        config, steps = image.get("Config") or {}, history[::-1]
        return check_container(
            image_env=config.get("Env") or [],
            image_labels=config.get("Labels") or {},
            history=[step.get("CreatedBy") or "" for step in steps],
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


def check_repo(repo: str, users: Mapping[str, str], gpus: Cards, driver: str) -> Iterator[Casualty]:
    """`users` has the name of each container with a card, by its id."""

    def get(target: str) -> Any:
        return ask(paths.engine_socket(repo), "GET", target, timeout=120)

    containers = [each for each in get("/containers/json?all=1") if each["Id"] in users]
    for listed in get("/images/json"):
        image = listed["Id"]
        names = ", ".join(sorted(users[each["Id"]] for each in containers if each["ImageID"] == image))
        title, use = (listed.get("RepoTags") or [image])[0], f"used by {names}" if names else "in no container"
        details: Mapping[str, Any] = {}
        history: Cards = []
        try:
            details = get(f"/images/{image}/json")
            history = get(f"/images/{image}/history") or []
        except EngineRefusalError as error:
            # The containerd store lists images that have no manifest for this processor, and members remove others.
            yield Casualty(f"{title} of repo {repo}, {use}, could not be checked in full: {error.words}", False)
        if details and (finding := worsening(details, history, gpus, driver)):
            yield Casualty(f"{title} of repo {repo}, {use}: {finding.message}", finding.incompatible and bool(names))
