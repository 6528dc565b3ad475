"""Acting on every file of a tree, as root and while its tenants work in it."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from ..._system.mounts import mounts_below, read_mounts

# The file has gone, or has become a link or a socket.
_RACES = (errno.ENOENT, errno.ELOOP, errno.ENXIO, errno.ENOTDIR, errno.ESTALE)


def visit(
    top: Path, act: Callable[[int, bool], None], with_top: bool = True, enters: Callable[[int], bool] | None = None
) -> None:
    """Act on each folder and file, opened. No link is followed, and no mount is entered."""
    mounts = set(mounts_below(str(top), read_mounts()))
    device = top.stat().st_dev
    for folder, subfolders, files, descriptor in os.fwalk(top, onerror=_raise_unless_race):
        if os.fstat(descriptor).st_dev != device or (enters and not enters(descriptor)):
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if f"{folder}/{name}" not in mounts]
        if with_top or folder != str(top):
            with _naming(folder):
                act(descriptor, True)
        for name in files:
            if (path := f"{folder}/{name}") not in mounts:
                with _naming(path):
                    _visit_file(name, descriptor, act)


def _visit_file(name: str, folder: int, act: Callable[[int, bool], None]) -> None:
    # Opening a device acts on it, so the name is pinned before its kind is judged.
    with contextlib.ExitStack() as stack:
        pinned = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        stack.callback(os.close, pinned)
        if stat.S_ISREG(os.fstat(pinned).st_mode):
            descriptor = os.open(f"/proc/self/fd/{pinned}", os.O_RDONLY)
            stack.callback(os.close, descriptor)
            act(descriptor, False)


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        _raise_unless_race(OSError(error.errno, error.strerror, path))


def _raise_unless_race(error: OSError) -> None:
    if error.errno not in _RACES:
        raise error
