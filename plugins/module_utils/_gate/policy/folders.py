"""The folders that one member may bind: the workspace, the listed paths, and their own home."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from .bind_roots import RootFacts, is_for_writing, owner_of, root_of
from .settings import Settings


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
