"""Putting a tree into a project, or taking it out, as root and while its tenants work in it.

The kernel refuses to rename a file into a folder that hands on another project. So each change takes two passes, and
folders hand their project on only while all the files have it.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from ..._system.mounts import mounts_below, read_mounts
from .quota_calls import opened, set_project

# The file has gone, or has become a link or a socket.
_RACES = (errno.ENOENT, errno.ELOOP, errno.ENXIO, errno.ENOTDIR, errno.ESTALE)


def join_project(top: Path, project: int) -> None:
    visit(top, lambda descriptor, _is_folder: set_project(descriptor, project, inherit=False))
    visit(top, lambda descriptor, is_folder: set_project(descriptor, project, inherit=is_folder))


def leave_project(top: Path) -> None:
    """The top goes last, so that the next run finishes an interrupted one."""
    visit(top, lambda descriptor, _is_folder: set_project(descriptor, None, inherit=False))
    visit(top, lambda descriptor, _is_folder: set_project(descriptor, 0, inherit=False), with_top=False)
    with opened(top) as descriptor:
        set_project(descriptor, 0, inherit=False)


def visit(top: Path, act: Callable[[int, bool], None], with_top: bool = True) -> None:
    """Act on each folder and file, opened. No link is followed, and no mount is entered."""
    mounts = set(mounts_below(str(top), read_mounts()))
    device = top.stat().st_dev
    for folder, subfolders, files, descriptor in os.fwalk(top, onerror=_raise_unless_race):
        if os.fstat(descriptor).st_dev != device:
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
