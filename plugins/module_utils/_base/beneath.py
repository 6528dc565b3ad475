"""Reading as root in a tree that others can write. No link is followed, and nothing is opened but folders and files."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Nothing has the name, or something of another kind has.
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
_DEEPEST = 200


class Entry(NamedTuple):
    # From the top of the walk.
    path: str
    name: str
    # The folder that it is in, which is open until the walk leaves it.
    folder: int
    status: os.stat_result


@contextlib.contextmanager
def _open(name: str | Path, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(name, flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def open_folder(top: Path | int, path: str = "") -> Iterator[int]:
    """The way to `top` is trusted, and `path` below it is not."""
    with contextlib.ExitStack() as stack:
        folder = top if isinstance(top, int) else stack.enter_context(_open(top, os.O_RDONLY | os.O_DIRECTORY))
        for name in filter(None, path.split("/")):
            if name == "..":
                raise OSError(errno.ENOENT, "it leads out of its folder", path)
            folder = stack.enter_context(_open(name, _FOLDER, folder))
        yield folder


@contextlib.contextmanager
def open_file(top: int, path: str) -> Iterator[int]:
    """Opening a device or a pipe acts on it, so the name is pinned before its kind is judged."""
    parents, _slash, name = path.rpartition("/")
    with open_folder(top, parents) as folder, _open(name, os.O_PATH | os.O_NOFOLLOW, folder) as pinned:
        if not stat.S_ISREG(os.fstat(pinned).st_mode):
            raise OSError(errno.ENXIO, "it is no regular file", path)
        # With O_NONBLOCK, its owner's lease cannot hold us up.
        with _open(f"/proc/self/fd/{pinned}", os.O_RDONLY | os.O_NONBLOCK | os.O_NOATIME) as file:
            yield file


def status_of(top: int, path: str) -> os.stat_result:
    parents, _slash, name = path.rpartition("/")
    with open_folder(top, parents) as folder:
        return os.lstat(name, dir_fd=folder)


def walk(folder: int, prefix: str = "") -> Iterator[Entry]:
    """Yield all that is below an open folder, each folder before what it holds."""
    if prefix.count("/") > _DEEPEST:
        raise OSError(errno.ENAMETOOLONG, f"its folders are nested more than {_DEEPEST} deep", prefix[:100])
    for name in sorted(os.listdir(folder)):
        entry = Entry(prefix + name, name, folder, os.lstat(name, dir_fd=folder))
        yield entry
        if stat.S_ISDIR(entry.status.st_mode):
            with _open(name, _FOLDER, folder) as inner:
                yield from walk(inner, f"{entry.path}/")


@contextlib.contextmanager
def unless_absent() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in ABSENT:
            raise
