"""Which of the repos' images run on the present driver and would not on the new one."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._cdi.names import NVIDIA_KIND
from ..._common import paths
from ..._images.container_check import Finding, check_container
from ..._system import systemd, unit_names
from ..._system.docker.api import ask
from ..._system.docker.stored_containers import read_containers
from ..._system.host_config import HostConfig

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


def worsening(image: Mapping[str, Any], history: Cards, gpus: Cards, driver: str) -> Finding | None:
    """`image` and `history` are as the engine gives them. What is as bad already is no reason to keep a driver."""

    def judge(cards: Cards) -> Finding | None:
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
