"""Copying, as root, a tree that a tenant can change meanwhile.

`cp` opens files by path, so a folder swapped for a symlink in mid-copy would lead it to other repos' files. Here each
name is opened relative to an open folder, and no link is ever followed.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Mapping
from pathlib import Path

_FICLONE = 0x40049409


def copy_tree(source: Path, target: Path, regroup: Mapping[int, int]) -> None:
    """Copy folders, files and links, by reflink where the filesystem can. Devices, sockets and pipes are left out."""
    folders: list[tuple[Path, os.stat_result]] = []
    first_copies: dict[tuple[int, int], Path] = {}
    for folder, subfolders, files, descriptor in os.fwalk(source, onerror=_raise_unless_gone):
        here = target / os.path.relpath(folder, source)
        here.mkdir(0o700)
        folders.append((here, os.fstat(descriptor)))
        for name in (*subfolders, *files):
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=descriptor)
                if stat.S_ISLNK(status.st_mode):
                    (here / name).symlink_to(os.readlink(name, dir_fd=descriptor))
                    _copy_metadata(here / name, status, regroup)
                    if name in subfolders:
                        subfolders.remove(name)
                elif stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) in first_copies:
                    os.link(first_copies[status.st_dev, status.st_ino], here / name)
                elif stat.S_ISREG(status.st_mode):
                    _copy_file(name, descriptor, here / name)
                    _copy_metadata(here / name, status, regroup)
                    if status.st_nlink > 1:
                        first_copies[status.st_dev, status.st_ino] = here / name
    # The top folder is opened to others last.
    for here, status in reversed(folders):
        _copy_metadata(here, status, regroup)


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _copy_file(name: str, folder: int, target: Path) -> None:
    with contextlib.ExitStack() as stack:
        reader = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        stack.callback(os.close, reader)
        if not stat.S_ISREG(os.fstat(reader).st_mode):
            raise OSError(errno.EAGAIN, "it changed its kind during the copy", name)
        writer = stack.enter_context(open(target, "xb")).fileno()
        try:
            fcntl.ioctl(writer, _FICLONE, reader)
        except OSError:
            _copy_data(reader, writer)


def _copy_data(reader: int, writer: int) -> None:
    """Copy what is there and keep the holes."""
    size, position = os.fstat(reader).st_size, 0
    os.ftruncate(writer, size)
    while position < size:
        try:
            position = os.lseek(reader, position, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        os.lseek(writer, position, os.SEEK_SET)
        position += os.sendfile(writer, reader, position, os.lseek(reader, position, os.SEEK_HOLE) - position)


def _copy_metadata(path: Path, status: os.stat_result, regroup: Mapping[int, int]) -> None:
    os.chown(path, status.st_uid, regroup.get(status.st_gid, status.st_gid), follow_symlinks=False)
    if stat.S_ISDIR(status.st_mode):
        path.chmod(stat.S_IMODE(status.st_mode))
    elif stat.S_ISREG(status.st_mode):
        # A set-id program would lend the parent's members, or its group, to the fork's.
        path.chmod(status.st_mode & 0o777)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
