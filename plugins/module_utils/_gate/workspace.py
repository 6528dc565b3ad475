"""The little that the gate does in the folders that a repo binds, where members can move things while it works."""

from __future__ import annotations

import contextlib
import os
import stat
import time
from collections.abc import Mapping
from pathlib import Path

from .._base import paths
from .._base.errors import GpugateError
from .._system.disk import Room, room_at
from .policy.folders import ROOTS_FILE, RootFacts
from .policy.mounts import Bind
from .policy.refusal import Refusal, quoted
from .policy.settings import Settings

_SHARED_FOLDER = stat.S_ISGID | 0o775
_OWN_FOLDER = 0o755
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY


def disk_room(settings: Settings) -> Room | None:
    return room_at(Path(settings.workspace).with_name(paths.MARKER), settings.disk_reserve)


def await_folders(settings: Settings, deadline: float) -> None:
    """A new gate's sandbox has the workspace alone, until the warden's next turn."""
    has_more = settings.writable_paths or settings.homes
    while has_more and time.monotonic() < deadline and not os.path.exists(paths.GATE_HAS_FOLDERS):
        time.sleep(0.05)


def read_link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def read_root_facts(settings: Settings) -> Mapping[str, RootFacts]:
    """Without them only the workspace and the read-only paths can be bound, as they were asked for."""
    try:
        stored = ROOTS_FILE.read(settings.counters_path.with_name(paths.bind_roots("").name))
    except GpugateError:
        return {}
    return stored.roots if stored else {}


def provide_source(bind: Bind, uid: int, workspace: str) -> None:
    """Create a bind's missing source as `-v` does, or refuse it as `--mount` does."""
    try:
        if not _exists(bind.source):
            if not bind.create_source:
                raise Refusal(
                    f"the bind source path does not exist: {quoted(bind.source)}. Create it, or bind it with -v.", 400
                )
            # What is made in a home is its owner's alone. Anything else is the team's.
            like, mode = (workspace, _SHARED_FOLDER) if bind.folder.owner is None else (bind.root, _OWN_FOLDER)
            _make_folders(bind.root, bind.subpath, uid, os.stat(like).st_gid, mode)
    except PermissionError:
        raise Refusal(
            f"the bind source {quoted(bind.source)} is closed to the host's root, as on an NFS share that squashes it. "
            "Create it yourself and `chmod o+x` the folders above it, or bind from the workspace.",
            400,
        ) from None
    except OSError as error:
        raise Refusal(
            f"the bind source {quoted(bind.source)} cannot be created ({error.strerror}). Create it yourself first.",
            400,
        ) from None


def _exists(path: str) -> bool:
    try:
        os.lstat(path)
    except FileNotFoundError:
        return False
    return True


def _make_folders(root: str, subpath: str, uid: int, group: int, mode: int) -> None:
    """Each step is relative to an open folder and follows no symlink, so that nothing is made outside `root`."""
    with contextlib.ExitStack() as opened:
        folder = os.open(root, _OPEN_FOLDER)
        opened.callback(os.close, folder)
        for name in subpath.split("/"):
            created = _make_folder(name, folder)
            folder = os.open(name, _OPEN_FOLDER | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
            if created:
                # In this order, the gate owns what it changes.
                os.fchown(folder, -1, os.getegid())
                os.fchmod(folder, mode)
                os.fchown(folder, uid, group)


def _make_folder(name: str, parent: int) -> bool:
    try:
        os.mkdir(name, 0o700, dir_fd=parent)
    except FileExistsError:
        return False
    return True
