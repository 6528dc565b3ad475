"""The folders that a member may bind, the reserved volumes that stand for them, and advice on any other."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from ..._base.codec import Codec
from ..._base.paths import CLOSED_TREES, SYSTEM_TREES, overlapping_tree
from .refusal import HardwareRefusal, Refusal, quoted
from .settings import Settings

RESERVED_PREFIX = "gpugate-bind"

# No escaped path holds this, since its underscores are followed by two hexadecimal digits.
_EDITION_MARK = "_v"
# The end of the name of a volume for a writable path or a home.
_TERMS = re.compile(r"_v[0-9a-f]*(?P<writable>-w)?(?:-u(?P<owner>[0-9]+))?$")


@dataclass(frozen=True)
class RootFacts:
    """What the warden sees of a root. The gate's sandbox hides most of them."""

    # It changes with the folder and with the mounts below it. The engine mounts a volume once for all its containers.
    edition: str = ""
    # The mount points below it, relative to it.
    mounts: tuple[str, ...] = ()
    # Of a writable path or a home, whose root is its real path: how the inventory or the account spells it.
    listed_as: str = ""
    is_writable: bool = False
    # Of a home.
    owner: int | None = None
    # Why it is closed at present, with the cure.
    obstacle: str = ""
    # Of the workspace.
    group: int | None = None
    # What tells the folder from another that had its name. Empty while it is missing.
    identity: str = ""
    # The volumes that running containers keep on a folder that this one has replaced, each with that one's identity.
    outdated: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class BindRoots:
    roots: Mapping[str, RootFacts]


ROOTS_FILE = Codec(BindRoots, 1, "The warden writes it anew.")


def is_reserved(volume: str) -> bool:
    return volume.startswith(RESERVED_PREFIX)


def reserved_volume(root: str, edition: str = "") -> str:
    """Distinct roots get distinct names, because the engine keeps the options that a volume was first given."""
    escaped = re.sub(rb"[^a-zA-Z0-9/-]", lambda match: b"_%02x" % match[0][0], root.encode())
    return RESERVED_PREFIX + escaped.decode().replace("/", ".") + (edition and _EDITION_MARK + edition)


def with_terms(edition: str, is_writable: bool, owner: int | None) -> str:
    """A volume's name carries its terms, so that they follow it into every container that inherits it."""
    return edition + ("-w" if is_writable else "") + ("" if owner is None else f"-u{owner}")


def is_for_writing(volume: str) -> bool:
    """The workspace's volume does not say so."""
    terms = _TERMS.search(volume)
    return bool(terms and terms["writable"])


def owner_of(volume: str) -> int | None:
    """Return the uid whose home a volume is."""
    terms = _TERMS.search(volume) if is_reserved(volume) else None
    return int(terms["owner"]) if terms and terms["owner"] else None


def root_of(volume: str) -> str:
    escaped = volume.removeprefix(RESERVED_PREFIX).partition(_EDITION_MARK)[0].replace(".", "/").encode()
    return re.sub(rb"_([0-9a-f]{2})", lambda match: bytes.fromhex(match[1].decode()), escaped).decode(errors="replace")


class Folder(NamedTuple):
    root: str
    is_writable: bool
    # Another spelling of the root, through symlinks that only root can change.
    listed_as: str = ""
    # Whose home it is.
    owner: int | None = None
    obstacle: str = ""


def folders_of(uid: int | None, settings: Settings, facts: Mapping[str, RootFacts]) -> list[Folder]:
    """A writable path or a home counts only once the warden has looked at it."""
    folders = [Folder(settings.workspace, True), *(Folder(path, False) for path in settings.read_only_paths)]
    for root, each in facts.items():
        if each.owner is None and each.listed_as in settings.writable_paths:
            folders.append(Folder(root, True, each.listed_as, None, each.obstacle))
        elif each.owner is not None and each.owner == uid and settings.homes:
            folders.append(
                Folder(root, each.is_writable and settings.homes == "rw", each.listed_as, uid, each.obstacle)
            )
    return folders


def place_of(path: str, folders: list[Folder]) -> tuple[Folder, str] | None:
    """Return the innermost folder that holds a clean path, and the rest of that path."""
    places = [
        (folder, path[len(spelling) :].lstrip("/"))
        for folder in reversed(folders)
        for spelling in (folder.root, folder.listed_as)
        if spelling and is_within(path, spelling)
    ]
    return min(places, key=lambda place: len(place[1]), default=None)


def objection_to(
    volume: str, is_writable: bool, settings: Settings, read_facts: Callable[[], Mapping[str, RootFacts]]
) -> str:
    """Say why a container may no longer mount a reserved volume, if that is so."""
    root, owner = root_of(volume), owner_of(volume)
    if owner is None:
        if not is_writable and any(is_within(root, path) for path in settings.read_only_paths):
            return ""
        if not is_for_writing(volume) and root in (
            settings.workspace,
            *settings.read_only_paths,
            *settings.former_workspaces,
        ):
            return ""
    for folder in folders_of(owner, settings, read_facts()):
        if (folder.root, folder.owner) == (root, owner) and (folder.is_writable or not is_writable):
            return folder.obstacle and f"tell the operator that {folder.obstacle}"
    return f"repo {settings.repo} may no longer bind its source. Create the container again without it."


def is_within(path: str, root: str) -> bool:
    return path == root or path.startswith(root.rstrip("/") + "/")


def describe_folders(settings: Settings) -> str:
    home = ["your own home"]
    writable = [settings.workspace, *settings.writable_paths, *home * (settings.homes == "rw")]
    read_only = [*settings.read_only_paths, *home * (settings.homes == "ro")]
    return ", ".join(writable) + (f", or read-only from {', '.join(read_only)}" if read_only else "")


def outside(source: str, resolved: str, settings: Settings) -> Refusal:
    path, refused = PurePosixPath(resolved), f"the bind of {quoted(source)} is refused:"
    if path.is_relative_to("/dev/shm"):
        return Refusal(f"{refused} it is the host's. Use --shm-size or --ipc=host.")
    if path.is_relative_to("/dev"):
        return HardwareRefusal(f"{refused} grants name devices, not their nodes.", resolved)
    return Refusal(
        f"{refused} it leads outside the repo's folders. Bind from {describe_folders(settings)}"
        f"{_what_the_operator_can_do(resolved, settings)}."
    )


def _what_the_operator_can_do(path: str, settings: Settings) -> str:
    data_root = str(PurePosixPath(settings.workspace).parent.parent)
    if overlapping_tree(path, (*CLOSED_TREES, data_root)):
        return ""
    if PurePosixPath(path).is_relative_to("/home"):
        return "" if settings.homes else ', or ask the operator to add "~" to `writable_paths`'
    lists = "`read_only_paths`" if overlapping_tree(path, SYSTEM_TREES) else "`writable_paths` or `read_only_paths`"
    return f", or ask the operator to add the folder to {lists}"
