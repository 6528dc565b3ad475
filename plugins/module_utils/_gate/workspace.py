"""The little that the gate does in a repo's workspace, where members can move things while it works."""

from __future__ import annotations

import contextlib
import json
import os
import stat

from .._common import paths
from .policy.bind_roots import RootFacts, parse_facts
from .policy.mounts import Bind
from .policy.refusal import Refusal, quoted
from .policy.settings import Settings

_SHARED_FOLDER = stat.S_ISGID | 0o775
_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY


def read_link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def read_root_facts(settings: Settings) -> dict[str, RootFacts]:
    """They only complete a bind, so without them it is made as it was asked for."""
    try:
        return parse_facts(json.loads(settings.counters_path.with_name(paths.bind_roots("").name).read_bytes()))
    except (OSError, ValueError):
        return {}


def provide_source(bind: Bind, uid: int) -> None:
    """Create a bind's missing source as `-v` does, or refuse it as `--mount` does."""
    try:
        if not _exists(bind.source):
            if not bind.create_source:
                raise Refusal(
                    f"the bind source path does not exist: {quoted(bind.source)}. Create it, or bind it with -v.", 400
                )
            _make_folders(bind.root, bind.subpath, uid)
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


def _make_folders(root: str, subpath: str, uid: int) -> None:
    """Each step is relative to an open folder and follows no symlink, so that nothing is made outside `root`."""
    with contextlib.ExitStack() as opened:
        folder = os.open(root, _OPEN_FOLDER)
        opened.callback(os.close, folder)
        group = os.fstat(folder).st_gid
        for name in subpath.split("/"):
            created = _make_folder(name, folder)
            folder = os.open(name, _OPEN_FOLDER | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
            if created:
                # In this order, the gate owns what it changes.
                os.fchown(folder, -1, os.getegid())
                os.fchmod(folder, _SHARED_FOLDER)
                os.fchown(folder, uid, group)


def _make_folder(name: str, parent: int) -> bool:
    try:
        os.mkdir(name, 0o700, dir_fd=parent)
    except FileExistsError:
        return False
    return True
