"""The kernel's project quotas. No process in a user namespace can take a file out of its project."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

GET_ATTRIBUTES, SET_ATTRIBUTES = 0x801C581F, 0x401C5820
# Flags, extent size, extents, project, and more that stays as it is.
_ATTRIBUTES = struct.Struct("=4I12s")
_INHERIT = 0x200

_QUOTACTL_FD = 443
_GET_QUOTA, _SET_QUOTA, _GET_STATE = 0x800007, 0x800008, 0x5808
_PROJECT_QUOTA = 2
# The hard limit, the soft limit and the use, of space and then of inodes; two grace times; and which of them count.
_QUOTA = struct.Struct("=8QI4x")
_BOTH_LIMITS = 0b101
_STATE_SIZE, _STATE_VERSION, _PROJECTS_ENFORCED = 160, 1, 0x20


@dataclass(frozen=True)
class Quota:
    limit_kib: int = 0
    limit_files: int = 0
    used_bytes: int = 0
    used_files: int = 0


def is_enforced(folder: Path) -> bool:
    """Return whether the folder's filesystem enforces project quotas."""
    try:
        state = _quotactl(folder, _GET_STATE, 0, bytes([_STATE_VERSION]).ljust(_STATE_SIZE, b"\0"))
    except OSError:
        return False
    return bool(struct.unpack_from("=H", state, 2)[0] & _PROJECTS_ENFORCED)


def read_quota(folder: Path, project: int) -> Quota:
    try:
        fields = _QUOTA.unpack(_quotactl(folder, _GET_QUOTA, project, bytes(_QUOTA.size)))
    except OSError as error:
        # The project is unknown, or the filesystem keeps no quotas now.
        if error.errno in (errno.ENOENT, errno.ESRCH, errno.ENOSYS):
            return Quota()
        raise
    return Quota(limit_kib=fields[0], used_bytes=fields[2], limit_files=fields[3], used_files=fields[5])


def set_limits(folder: Path, project: int, kib: int, files: int) -> None:
    """Zero is no limit."""
    _quotactl(folder, _SET_QUOTA, project, _QUOTA.pack(kib, 0, 0, files, 0, 0, 0, 0, _BOTH_LIMITS))


def project_of(folder: Path) -> int:
    """Return 0 too for a folder that is missing, or whose filesystem has no projects."""
    try:
        with opened(folder) as descriptor:
            return int(_read_attributes(descriptor)[3])
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENOTTY, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOSYS):
            return 0
        raise


def set_project(descriptor: int, project: int | None, inherit: bool) -> None:
    """With None the project stays. What is made in a folder with `inherit` gets that folder's project."""
    flags, extent_size, extents, old_project, rest = _read_attributes(descriptor)
    wanted = (flags | _INHERIT if inherit else flags & ~_INHERIT, old_project if project is None else project)
    if wanted != (flags, old_project):
        fcntl.ioctl(descriptor, SET_ATTRIBUTES, _ATTRIBUTES.pack(wanted[0], extent_size, extents, wanted[1], rest))


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _read_attributes(descriptor: int) -> tuple[int, int, int, int, bytes]:
    return _ATTRIBUTES.unpack(fcntl.ioctl(descriptor, GET_ATTRIBUTES, bytes(_ATTRIBUTES.size)))


def _quotactl(folder: Path, command: int, project: int, data: bytes) -> bytes:
    buffer = ctypes.create_string_buffer(data, len(data))
    with opened(folder) as descriptor:
        arguments = map(ctypes.c_long, (_QUOTACTL_FD, descriptor, command << 8 | _PROJECT_QUOTA, project))
        if ctypes.CDLL(None, use_errno=True).syscall(*arguments, buffer) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(folder))
    return buffer.raw
