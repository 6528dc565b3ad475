"""Walking, copying and sharing a tree as root, while its tenants work in it.

`cp` opens files by path, so a folder swapped for a symlink in mid-copy would lead it to other repos' files. Here each
name is opened relative to an open folder, and no link is ever followed.

A default ACL does that for new files. Those that are there already are opened to the team once.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ..._base.changes import Changes
from ..._base.errors import GpugateError
from ..._system import acl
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


def pinned_entries(top: Path, folder: str = "") -> Iterator[tuple[str, os.stat_result, str]]:
    """Yield all in and below a folder of `top`, of any kind: its name, its status, and a path that leads to it alone.

    That path holds until the next one is asked for. No link is followed, and no mount is entered.
    """
    mounts, start = set(mounts_below(os.path.realpath(top), read_mounts())), os.open(top, os.O_PATH)
    try:
        for name in filter(None, folder.split("/")):
            start, parent = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=start), start
            os.close(parent)
        here = os.path.normpath(os.path.join(os.path.realpath(top), folder))
        yield here, os.fstat(start), f"/proc/self/fd/{start}"
        if stat.S_ISDIR(os.fstat(start).st_mode):
            yield from _pinned_below(here, start, mounts)
    finally:
        os.close(start)


def _pinned_below(top: str, start: int, mounts: set[str]) -> Iterator[tuple[str, os.stat_result, str]]:
    for folder, subfolders, files, descriptor in os.fwalk(".", onerror=_raise_unless_race, dir_fd=start):
        subfolders[:] = [name for name in subfolders if f"{top}{folder[1:]}/{name}" not in mounts]
        for name in (*subfolders, *files):
            if (path := f"{top}{folder[1:]}/{name}") in mounts:
                continue
            try:
                pinned = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=descriptor)
            except FileNotFoundError:
                continue
            try:
                yield path, os.fstat(pinned), f"/proc/self/fd/{pinned}"
            finally:
                os.close(pinned)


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


# What the usual umasks give. Any other mode was chosen: PostgreSQL and ssh refuse files that a group can write.
_USUAL_MODES = (0o644, 0o664, 0o755, 0o775)


def share_workspace(workspace: Path, changes: Changes) -> None:
    """A default ACL that the workspace has already, be it the operator's own, is left as it is."""
    with changes.warning_of(f"What containers write in {workspace} stays root's."):
        if not workspace.exists() or not _has_default_acl(workspace):
            changes.do(f"make the files of {workspace} the whole team's", _share, workspace)


def _has_default_acl(workspace: Path) -> bool:
    try:
        return bool(os.getxattr(workspace, acl.DEFAULT))
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise GpugateError(
                f"Its filesystem keeps no ACLs ({error.strerror}). Mount it with `acl`, or on ZFS set acltype=posix."
            ) from None
        return False


def _share(workspace: Path) -> None:
    gid = workspace.stat().st_gid

    def is_ordinary(descriptor: int) -> bool:
        status = os.fstat(descriptor)
        mode = stat.S_IMODE(status.st_mode) & ~(stat.S_ISGID if stat.S_ISDIR(status.st_mode) else 0)
        return status.st_gid == gid and mode in _USUAL_MODES

    def open_up(descriptor: int, is_folder: bool) -> None:
        if is_ordinary(descriptor) and {acl.DEFAULT, acl.ACCESS}.isdisjoint(os.listxattr(descriptor)):
            # An immutable file stays as it is.
            with contextlib.suppress(PermissionError):
                os.fchmod(descriptor, os.fstat(descriptor).st_mode | stat.S_IWGRP)
                if is_folder:
                    acl.write_acl(descriptor, acl.open_to(gid), acl.DEFAULT)

    visit(workspace, open_up, with_top=False, enters=is_ordinary)
    # The top goes last, so that the next run finishes an interrupted one.
    acl.write_acl(str(workspace), acl.open_to(gid), acl.DEFAULT)
