"""Whether the folders that a declaration lends to containers are safe on this host."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial

from .._common.patience import NoAnswerError, within
from .._declaration.findings import Findings
from .._declaration.repos import Repo, place
from .._declaration.settings import Settings
from .._declaration.shared_paths import check_not_inside, check_shareable
from .._system.host_config import HostConfig, RepoConfig
from .._system.mounts import Mounts, mounts_below, point_of
from .members import Members, homes_by_uid
from .storage.exposure import early_visitors
from .storage.lent_folders import LentFolder, lent_folders

_FOLDER_SECONDS = 5
_MOST_NAMED = 10


def check_folders(
    repos: Sequence[Repo],
    members: Mapping[str, Members],
    settings: Settings,
    installed: HostConfig,
    mounts: Mounts,
    findings: Findings,
) -> None:
    lists = {repo.name: RepoConfig(0, writable_paths=repo.writable_paths, homes=repo.homes) for repo in repos}
    config = HostConfig(settings.data_root, settings.inventory_path, repos=lists)
    homes = {repo: homes_by_uid(each.numbers, each.homes) for repo, each in members.items()}
    places, writable = [place(index, repo.name) for index, repo in enumerate(repos)], set()
    for where, repo in zip(places, repos):
        try:
            look = partial(lent_folders, repo.name, config, homes, mounts)
            lent = within(_FOLDER_SECONDS, "One of its folders", look)
            _check_lent(lent, installed.repos.get(repo.name, RepoConfig(0)), mounts, where, findings)
            writable |= {folder.real for folder in lent if folder.owner is None}
        except NoAnswerError as error:
            findings.warn(where, str(error))
    for where, repo in zip(places, repos):
        for path in repo.read_only_paths:
            _check_read_only(path, settings.data_root, sorted(writable), mounts, f"{where}.read_only_paths", findings)


def _check_lent(lent: list[LentFolder], before: RepoConfig, mounts: Mounts, where: str, findings: Findings) -> None:
    """A folder that was listed already is closed while it is unsafe, so it need not hold up the run."""

    def is_new(folder: LentFolder) -> bool:
        if folder.owner is None:
            return folder.listed_as not in before.writable_paths
        return before.homes not in ("rw", "rw" if folder.is_writable else "ro")

    for folder in (folder for folder in lent if folder.obstacle):
        key = "writable_paths" if folder.is_writable else "read_only_paths"
        line = f"{where}.{key}: {folder.obstacle}"
        if folder.is_unsafe and is_new(folder) and line not in findings.mistakes:
            findings.mistakes.append(line)
        elif not folder.is_unsafe:
            findings.warnings.append(line)
    for point in sorted({point_of(f.real, mounts) for f in lent if f.is_writable and is_new(f) and not f.obstacle}):
        if pids := within(_FOLDER_SECONDS, point, partial(early_visitors, point)):
            findings.refuse(
                f"{where}.writable_paths",
                f"the processes {', '.join(map(str, pids[:_MOST_NAMED]))} entered {point} before it was mounted "
                "nosuid,nodev, and are not held to that. Have their users log out, or reboot, and run again.",
            )


def _check_read_only(
    path: str, data_root: str, writable: list[str], mounts: Mounts, where: str, findings: Findings
) -> None:
    try:
        real, exists = within(_FOLDER_SECONDS, path, lambda: (os.path.realpath(path), os.path.exists(path)))
    except NoAnswerError as error:
        findings.warn(where, str(error))
        return
    # Its warnings are about the path as it was typed, and validation has given them.
    check_shareable(real, data_root, f"{where} ({path})", Findings(findings.mistakes))
    check_not_inside(real, writable, f"{where} ({path})", findings)
    if not exists:
        findings.warn(where, f"{path} does not exist. Containers can bind it once you create or mount it.")
    if any(mount.filesystem == "autofs" for mount in (*mounts_below(real, mounts).values(), mounts.get(real)) if mount):
        findings.warn(
            where,
            f"{path} holds automounted shares, and a container sees only those that are mounted when it starts. "
            "Unless it is one share, list each share here instead.",
        )
