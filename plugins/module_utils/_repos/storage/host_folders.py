"""A repo's writable paths and its members' homes: where each really is, and whether containers may have it.

They can leave a set-uid program in it. In a home on a local disk that lends nobody's rights but the member's own, since
its owners are translated. Elsewhere only `nosuid,nodev` on every mount that leads to the files makes it harmless. That
is for the operator's fstab, since it has to outlast the folder's listing, and gpugate.
"""

from __future__ import annotations

import contextlib
import os
import posixpath
import shlex
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..._base.paths import CLOSED_TREES, overlapping_tree
from ..._declare.findings import Findings
from ..._declare.folders import check_writable
from ..._declare.stored import HostConfig
from ..._gate.policy.folders import is_within
from ..._system.mounts import Mounts, identity, mounts_below, point_of
from ..._system.namespaces import can_translate
from .homes import groups_of

_SEAL = {"nosuid", "nodev"}
# Only root can enter these.
_ENGINE_TREES = ("/var/lib/docker", "/var/lib/containerd")
_FOLDERS_OF_HOMES = ("home", "homes", "users")


def unsealed_ways(folder: str, mounts: Mounts, is_home: bool = False) -> list[str]:
    """Return the paths at which a real folder's files lack `nosuid,nodev`: itself, below it, or in a bind elsewhere."""
    ways = set()
    for part in (folder, *mounts_below(folder, mounts)):
        point = point_of(part, mounts)
        if "ro" in mounts[point].options or mounts[point].filesystem == "autofs":
            continue
        if is_home and can_translate(point, mounts[point]):
            continue
        on_disk = _moved(part, point, mounts[point].root)
        # The exports of one NFS server may share a device number, and each calls its own top "/".
        others = {point: mounts[point]} if mounts[point].filesystem.startswith("nfs") else mounts
        for other_point, other in others.items():
            if other.device == mounts[point].device and not _SEAL.issubset(other.options):
                if is_within(other.root, on_disk):
                    ways.add(other_point)
                elif is_within(on_disk, other.root):
                    way = _moved(on_disk, other.root, other_point)
                    ways |= {way} if point_of(way, mounts) == other_point else set()
    return sorted(way for way in ways if not any(is_within(way, tree) for tree in _ENGINE_TREES))


def describe_unsealed(way: str, mounts: Mounts) -> str:
    parent = posixpath.dirname(way)
    # One mount then serves all the homes, and those to come.
    place = parent if way not in mounts and posixpath.basename(parent) in _FOLDERS_OF_HOMES else way
    word, field = shlex.quote(place), place.replace(" ", "\\040")
    cure = (
        f"Add nosuid,nodev to its options in /etc/fstab, and run `mount -o remount,bind,nosuid,nodev {word}`."
        if place in mounts
        else f"Add the line `{field} {field} none rbind,nosuid,nodev 0 0` to /etc/fstab, and run `mount {word}`."
    )
    return (
        f"{place} is not mounted nosuid,nodev, so a container could leave a set-uid program there, "
        f"with which a shell becomes root. {cure}"
    )


def loose_parent(path: str) -> str | None:
    """Return a folder in which somebody other than root could put a link in the place of `path`."""
    for entry in (PurePosixPath(path), *list(PurePosixPath(path).parents)[:-1]):
        above = os.stat(entry.parent)
        is_pinned = above.st_mode & stat.S_ISVTX and os.lstat(entry).st_uid == 0
        if above.st_uid != 0 or (above.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not is_pinned):
            return str(entry.parent)
    return None


def early_visitors(point: str) -> list[int]:
    """Return the processes that entered a folder before it was mounted onto itself. Its options do not bind them."""
    return sorted({pid for pid, handle in _handles() if _is_unsealed(handle, point)})


def _handles() -> Iterator[tuple[int, Path]]:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if process.stat().st_uid != 0:
                yield from ((int(process.name), handle) for handle in (process / "cwd", *(process / "fd").iterdir()))


def _is_unsealed(handle: Path, point: str) -> bool:
    try:
        target = os.readlink(handle)
        return (
            is_within(target, point)
            # A container's folder may merely have the same name.
            and handle.is_dir()
            and identity(str(handle)) == identity(target)
            and ~os.statvfs(handle).f_flag & (os.ST_NOSUID | os.ST_NODEV) != 0
        )
    except OSError:
        return False


def _moved(path: str, old: str, new: str) -> str:
    return posixpath.normpath(posixpath.join(new, posixpath.relpath(path, old)))


class HostFolder(NamedTuple):
    listed_as: str
    real: str
    is_writable: bool
    owner: int | None = None
    obstacle: str = ""
    # The obstacle is a danger that the operator has to remove, and not a folder that is merely missing or odd.
    is_unsafe: bool = False
    # Of a writable home: those that containers may give its files.
    groups: tuple[int, ...] = ()


def host_folders(
    repo: str, config: HostConfig, homes: Mapping[str, Mapping[int, str]], mounts: Mounts
) -> list[HostFolder]:
    """`homes` has each repo's members' homes, by uid."""
    declared = config.repos[repo]
    if not (declared.writable_paths or declared.homes):
        return []
    all_homes = {uid: os.path.realpath(home) for each in homes.values() for uid, home in each.items()}
    writable = [os.path.realpath(path) for each in config.repos.values() for path in each.writable_paths]
    folders = [HostFolder(path, os.path.realpath(path), True) for path in declared.writable_paths]
    if declared.homes:
        own = sorted(homes.get(repo, {}).items())
        folders += [HostFolder(home, all_homes[uid], declared.homes == "rw", uid) for uid, home in own]
    return [_examined(folder, config, all_homes, writable, mounts) for folder in folders]


def _examined(
    folder: HostFolder, config: HostConfig, homes: Mapping[int, str], writable: list[str], mounts: Mounts
) -> HostFolder:
    if not os.path.isdir(folder.real):
        return folder._replace(obstacle=f"{folder.listed_as} does not exist. It opens once it is created or mounted.")
    if folder.owner is not None and folder.is_writable:
        folder = folder._replace(groups=tuple(groups_of(folder.owner, folder.real)))
        gid, mount = os.stat(folder.real).st_gid, mounts[point_of(folder.real, mounts)]
        if gid not in folder.groups and _SEAL.issubset(mount.options):
            folder = folder._replace(groups=(*folder.groups, gid))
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
    if not danger and folder.is_writable and (ways := unsealed_ways(folder.real, mounts, folder.owner is not None)):
        danger = " ".join(describe_unsealed(way, mounts) for way in ways)
    return folder._replace(obstacle=danger, is_unsafe=bool(danger))


def _unfit_home(folder: HostFolder, config: HostConfig, homes: Mapping[int, str]) -> str:
    cure = "Give the account a home of its own."
    if os.stat(folder.real).st_uid != folder.owner:
        return f"{folder.listed_as} does not belong to uid {folder.owner}, whose home it is. {cure}"
    if folder.is_writable and (gid := os.stat(folder.real).st_gid) not in folder.groups:
        return f"{folder.listed_as} belongs to group {gid}, which uid {folder.owner} is not in. Run `chgrp` on it."
    if tree := overlapping_tree(folder.real, (*CLOSED_TREES, config.data_root)):
        return f"the home {folder.listed_as} overlaps {tree}. {cure}"
    if others := [uid for uid, home in homes.items() if uid != folder.owner and is_within(home, folder.real)]:
        return f"the home {folder.listed_as} holds that of uid {others[0]} too. {cure}"
    return ""


def _unfit_path(folder: HostFolder, config: HostConfig, homes: Mapping[int, str]) -> str:
    findings = Findings()
    check_writable(folder.real, [config.data_root, config.inventory_path], folder.listed_as, findings)
    # A service's account may have / for its home.
    if home := overlapping_tree(folder.real, [home for home in homes.values() if home != "/"]):
        findings.refuse(folder.listed_as, f"it overlaps the member's home {home}. Write \"~\" for each member's own.")
    return next(iter(findings.mistakes), "")
