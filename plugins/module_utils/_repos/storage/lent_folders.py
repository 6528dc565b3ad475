"""A repo's writable paths and its members' homes: where each really is, and whether it can be opened at present."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from ..._common.trees import CLOSED_TREES, overlapping_tree
from ..._declaration.findings import Findings
from ..._declaration.shared_paths import check_writable
from ..._gate.policy.folders import is_within
from ..._system.host_config import HostConfig
from ..._system.mounts import Mounts
from .exposure import describe_unsealed, loose_parent, unsealed_ways


class LentFolder(NamedTuple):
    listed_as: str
    real: str
    is_writable: bool
    owner: int | None = None
    obstacle: str = ""
    # The obstacle is a danger that the operator has to remove, and not a folder that is merely missing or odd.
    is_unsafe: bool = False


def lent_folders(
    repo: str, config: HostConfig, homes: Mapping[str, Mapping[int, str]], mounts: Mounts
) -> list[LentFolder]:
    """`homes` has each repo's members' homes, by uid."""
    declared = config.repos[repo]
    if not (declared.writable_paths or declared.homes):
        return []
    all_homes = {uid: os.path.realpath(home) for each in homes.values() for uid, home in each.items()}
    writable = [os.path.realpath(path) for each in config.repos.values() for path in each.writable_paths]
    folders = [LentFolder(path, os.path.realpath(path), True) for path in declared.writable_paths]
    if declared.homes:
        own = sorted(homes.get(repo, {}).items())
        folders += [LentFolder(home, all_homes[uid], declared.homes == "rw", uid) for uid, home in own]
    return [_examined(folder, config, all_homes, writable, mounts) for folder in folders]


def _examined(
    folder: LentFolder, config: HostConfig, homes: Mapping[int, str], writable: list[str], mounts: Mounts
) -> LentFolder:
    if not os.path.isdir(folder.real):
        return folder._replace(obstacle=f"{folder.listed_as} does not exist. It opens once it is created or mounted.")
    if folder.owner is not None and (oddity := _unfit_home(folder, config, homes)):
        return folder._replace(obstacle=oddity)
    danger = "" if folder.owner is not None else _unfit_path(folder, config, homes)
    for path in dict.fromkeys((folder.listed_as, folder.real)):
        inside = next((outer for outer in writable if path.startswith(f"{outer}/")), None)
        if not danger and (parent := inside or loose_parent(path)):
            danger = (
                f"{path} is inside {parent}, where others than root can swap it for a link to anywhere. "
                f"Let only root write in {parent}, or use a folder that lies elsewhere."
            )
    if not danger and folder.is_writable and (ways := unsealed_ways(folder.real, mounts)):
        danger = " ".join(describe_unsealed(way, mounts) for way in ways)
    return folder._replace(obstacle=danger, is_unsafe=bool(danger))


def _unfit_home(folder: LentFolder, config: HostConfig, homes: Mapping[int, str]) -> str:
    cure = "Give the account a home of its own."
    if os.stat(folder.real).st_uid != folder.owner:
        return f"{folder.listed_as} does not belong to uid {folder.owner}, whose home it is. {cure}"
    if tree := overlapping_tree(folder.real, (*CLOSED_TREES, config.data_root)):
        return f"the home {folder.listed_as} overlaps {tree}. {cure}"
    if others := [uid for uid, home in homes.items() if uid != folder.owner and is_within(home, folder.real)]:
        return f"the home {folder.listed_as} holds that of uid {others[0]} too. {cure}"
    return ""


def _unfit_path(folder: LentFolder, config: HostConfig, homes: Mapping[int, str]) -> str:
    findings = Findings()
    check_writable(folder.real, [config.data_root, config.inventory_path], folder.listed_as, findings)
    # A service's account may have / for its home.
    if home := overlapping_tree(folder.real, [home for home in homes.values() if home != "/"]):
        findings.refuse(folder.listed_as, f"it overlaps the member's home {home}. Write \"~\" for each member's own.")
    return next(iter(findings.mistakes), "")
