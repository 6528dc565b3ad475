"""Binds: only from the folders that are open to the member, and confined by the engine itself.

No check of a path can be enough, because the engine follows symlinks each time that it starts a container. So a bind of
ROOT/sub is forwarded as the sub-path `sub` of a reserved volume that is ROOT, and the engine refuses to leave a volume.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Callable, Optional

from .folders import (
    RESERVED_PREFIX,
    Folder,
    RootFacts,
    folders_of,
    is_reserved,
    is_within,
    objection_to,
    outside,
    place_of,
    reserved_volume,
    with_terms,
)
from .refusal import MAX_NAME_LENGTH, Faults, Refusal, quoted
from .schema import at_most
from .settings import Settings

# Gives the target of a symlink, or None for anything else.
ReadLink = Callable[[str], Optional[str]]
# Gives what is known of each root. It is called only for a container that has binds.
ReadFacts = Callable[[], Mapping[str, RootFacts]]

_MOST_LINKS = 40
_LONGEST_PATH = 4095
_VOLUME_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9_.-]*")
# Control characters, and the lone surrogates that Go and Python would turn into different bytes.
_UNSAFE_CHARACTER = re.compile(r"[\x00-\x1f\ud800-\udfff]")
_BIND_MODES = frozenset({"", "ro", "rw", "z", "Z", "private", "rprivate", "cached", "consistent", "delegated"})


@dataclass(frozen=True)
class Bind:
    folder: Folder
    subpath: str
    target: str
    read_only: bool
    create_source: bool

    @property
    def root(self) -> str:
        return self.folder.root

    @property
    def source(self) -> str:
        return join_source(self.root, self.subpath)


@dataclass(frozen=True)
class MountPlan:
    """What to forward as Binds and Mounts, and the binds among the latter."""

    volume_specs: list[str]
    mounts: list[dict[str, Any]]
    binds: list[Bind]
    # The repo's group, which a container that is not root needs to write in the workspace.
    groups: list[str]


def plan_mounts(
    host_config: dict[str, Any],
    settings: Settings,
    read_link: ReadLink,
    read_facts: ReadFacts = dict,
    uid: int | None = None,
) -> MountPlan:
    if not (host_config.get("Binds") or host_config.get("Mounts")):
        return MountPlan([], [], [], [])
    volume_specs, mounts, binds = [], [], []
    faults, read_facts = Faults(), cache(read_facts)

    def add_bind(source: str, target: str, read_only: bool, create_source: bool) -> None:
        folder, subpath = _locate(source, folders_of(uid, settings, read_facts()), settings, read_link)
        binds.append(Bind(folder, subpath, target, read_only or not folder.is_writable, create_source))

    for spec in host_config.get("Binds", ()):
        with faults.noting():
            source, has_target, rest = spec.partition(":")
            if has_target and source.startswith("/"):
                target, _separator, modes = rest.partition(":")
                add_bind(source, target, "ro" in _bind_modes(modes, faults), create_source=True)
                continue
            if has_target:
                require_own_volume(source)
            volume_specs.append(spec)

    for mount in host_config.get("Mounts", ()):
        with faults.noting():
            if _type_of(mount) == "bind":
                create_source = mount.get("BindOptions", {}).get("CreateMountpoint", False)
                add_bind(mount.get("Source", ""), mount.get("Target", ""), mount.get("ReadOnly", False), create_source)
                continue
            if mount["Type"] == "volume":
                require_own_volume(mount.get("Source", ""))
            mounts.append(mount)

    faults.raise_all()
    facts = read_facts() if binds else {}
    others = [*(mount.get("Target", "") for mount in mounts), *host_config.get("Tmpfs", ())]
    others += [spec.split(":")[1 if ":" in spec else 0] for spec in volume_specs]
    targets = [clean_path(target) for target in (*others, *(bind.target for bind in binds))]
    forwarded = [*binds, *(inner for bind in binds for inner in _mounts_inside(bind, facts, targets))]
    mounts += [_as_volume_mount(bind, facts) for bind in forwarded]
    groups = {facts[bind.root].group for bind in binds if bind.root in facts} - {None}
    return MountPlan(volume_specs, mounts, binds, list(map(str, groups)))


def _type_of(mount: dict[str, Any]) -> str:
    kind: str = mount.get("Type", "")
    if kind not in ("bind", "volume", "tmpfs", "image"):
        raise Refusal(
            f"the type {quoted(kind)} in HostConfig.Mounts is refused: use bind, volume, tmpfs or image.",
            403 if kind else 400,
        )
    return kind


def _mounts_inside(bind: Bind, facts: Mapping[str, RootFacts], targets: list[str]) -> list[Bind]:
    """The engine binds a whole volume with the mounts below it, and a sub-path without them."""
    target, inner = clean_path(bind.target), []
    for point in facts.get(bind.root, RootFacts()).mounts if bind.subpath else ():
        if point.startswith(f"{bind.subpath}/"):
            place = posixpath.join(target, point[len(bind.subpath) + 1 :])
            if not any(other != target and is_within(other, target) and is_within(place, other) for other in targets):
                inner.append(replace(bind, subpath=point, target=place))
    return inner


def require_own_volume(name: str) -> None:
    """By name, a reserved volume could be given other options, mounted writable, or removed with the files in it."""
    at_most(MAX_NAME_LENGTH)(name, "a volume's name")
    if is_reserved(name):
        raise Refusal(
            f"the volume {quoted(name)} is refused: names that start with {RESERVED_PREFIX} are reserved for "
            "gpugate's bind mounts. "
            "Bind the folder by its path, or choose another name. If Compose took it from an old container, run "
            "`docker compose up --renew-anon-volumes`."
        )
    if name and not _VOLUME_NAME.fullmatch(name):
        raise Refusal(
            f"the volume name {quoted(name)} is refused. Use letters, digits and _.-, or an absolute path to bind.", 400
        )


def require_current_roots(mount_points: list[dict[str, Any]], settings: Settings, read_facts: ReadFacts = dict) -> None:
    """Check a stored container's mounts, inherited ones too, against today's settings."""
    for mount in (mount for mount in mount_points if is_reserved(mount.get("Name", ""))):
        if objection := objection_to(mount["Name"], bool(mount.get("RW")), settings, read_facts):
            raise Refusal(f"this container's bind at {quoted(mount.get('Destination', ''))} is refused: {objection}")


def require_fresh_folders(mount_points: list[dict[str, Any]], read_facts: ReadFacts) -> None:
    """The engine mounts a volume anew only when no container has it, so a start would join the others on old files."""
    reserved = [mount for mount in mount_points if is_reserved(mount.get("Name", ""))]
    outdated = {volume for facts in read_facts().values() for volume in facts.outdated} if reserved else set()
    if mount := next((mount for mount in reserved if mount["Name"] in outdated), None):
        raise Refusal(
            f"this container's bind at {quoted(mount.get('Destination', ''))} is refused: the folder has been "
            "replaced, and it would see the old one. Create the container again, or first stop those that "
            f"`docker ps --filter volume={mount['Name']}` lists."
        )


def clean_path(path: str) -> str:
    """Go's filepath.Clean, for an absolute path. Python alone would keep two leading slashes."""
    return posixpath.normpath("/" + path.lstrip("/"))


def join_source(root: str, subpath: str) -> str:
    return posixpath.join(root, subpath) if subpath else root


def _bind_modes(text: str, faults: Faults) -> list[str]:
    modes = text.split(",")
    for mode in modes:
        if mode not in _BIND_MODES:
            faults.add(Refusal(f"the bind option {quoted(mode)} is refused: mounts may not propagate. Use ro or rw."))
    return modes


def _locate(source: str, folders: list[Folder], settings: Settings, read_link: ReadLink) -> tuple[Folder, str]:
    """Return the folder and sub-path of a bind's source.

    Symlinks are followed as a courtesy, so that one from the workspace to a dataset works. Safety does not rest on it.
    """
    path = source
    for _link in range(_MOST_LINKS):
        if not path.startswith("/") or len(path) > _LONGEST_PATH or _UNSAFE_CHARACTER.search(path):
            raise Refusal(f"the bind source {quoted(source)} is refused. Use a plain absolute path.", 400)
        path = clean_path(path)
        place = place_of(path, folders)
        if place is None:
            raise outside(source, path, settings)
        folder, subpath = place
        if folder.obstacle:
            raise Refusal(f"the bind of {quoted(source)} is refused. Tell the operator: {folder.obstacle}")
        redirected = _follow_first_link(folder.root, subpath, read_link)
        if redirected is None:
            return place
        path = redirected
    raise Refusal(f"the bind source {quoted(source)} is refused: its symlinks form a loop. Bind the real path.", 400)


def _follow_first_link(root: str, subpath: str, read_link: ReadLink) -> str | None:
    parts = subpath.split("/") if subpath else []
    parent = root
    for index, part in enumerate(parts):
        here = posixpath.join(parent, part)
        target = read_link(here)
        if target is not None:
            return posixpath.join(parent, target, *parts[index + 1 :])
        parent = here
    return None


def _as_volume_mount(bind: Bind, facts: Mapping[str, RootFacts]) -> dict[str, Any]:
    # rbind brings the mounts below the root along. A later one must not follow, since it would arrive writable.
    options = "rbind,rprivate" if bind.folder.is_writable else "rbind,rprivate,ro"
    edition = facts.get(bind.root, RootFacts()).edition
    if bind.folder.listed_as:
        edition = with_terms(edition, bind.folder.is_writable, bind.folder.owner)
    return {
        "Type": "volume",
        "Source": reserved_volume(bind.root, edition),
        "Target": bind.target,
        "ReadOnly": bind.read_only,
        "VolumeOptions": {
            "NoCopy": True,
            "Subpath": bind.subpath,
            "DriverConfig": {"Name": "local", "Options": {"type": "none", "o": options, "device": bind.root}},
        },
    }
