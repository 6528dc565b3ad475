"""The kernel's project quotas, and keeping a process and all that it starts from leaving one.

A file's owner may give it another project, or stop a folder from handing its project on. A seccomp filter refuses both,
beside Docker's own profile. That also keeps dockerd from making projects of its own for `--storage-opt size`.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .._base.errors import GpugateError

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


# For each machine, the audit number of each of its calling conventions, with the numbers that ioctl has there.
IOCTL_NUMBERS: dict[str, dict[int, tuple[int, ...]]] = {
    "x86_64": {0xC000003E: (16, 0x40000010, 0x40000202), 0x40000003: (54,)},
    "aarch64": {0xC00000B7: (29,), 0x40000028: (54,)},
}
_SET_FLAGS = (0x40086602, 0x40046602)
# Since Linux 6.17 this call does the same, under one number everywhere.
_FILE_SETATTR = (469, 0x40000000 | 469)

_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
# Where the kernel puts the call's number, its convention, and the half of its second argument that ioctl reads.
_NUMBER, _CONVENTION, _REQUEST = 0, 4, 24
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x50000

_PR_SET_SECCOMP, _FILTER_MODE, _PR_CAPBSET_DROP, _CAP_SYS_RESOURCE = 22, 2, 24, 24

Instruction = tuple[int, int, int, int]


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


def confine() -> None:
    """Confine this process and whatever it starts."""
    instructions = _filter(platform.machine())
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in instructions))
    header = ctypes.create_string_buffer(struct.pack("HP", len(instructions), ctypes.addressof(code)))
    _prctl(_PR_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(header))
    # On ext4, a process with this capability writes past any quota, as dockerd would with images and logs.
    _prctl(_PR_CAPBSET_DROP, _CAP_SYS_RESOURCE, 0)


def _filter(machine: str) -> list[Instruction]:
    """Return the filter in classic BPF."""
    rules = [([(_NUMBER, number)], errno.ENOSYS) for number in _FILE_SETATTR]
    rules += [
        ([(_CONVENTION, convention), (_NUMBER, number), (_REQUEST, request)], errno.EPERM)
        for convention, numbers in IOCTL_NUMBERS[machine].items()
        for number in numbers
        for request in (SET_ATTRIBUTES, *_SET_FLAGS)
    ]
    return [*(each for conditions, code in rules for each in _fail_if(conditions, code)), (_RETURN, 0, 0, _ALLOW)]


def _fail_if(conditions: list[tuple[int, int]], code: int) -> list[Instruction]:
    instructions = [(_RETURN, 0, 0, _FAIL_WITH | code)]
    for offset, value in reversed(conditions):
        instructions[:0] = [(_LOAD, 0, 0, offset), (_JUMP_IF_EQUAL, 0, len(instructions), value)]
    return instructions


def _prctl(*arguments: int) -> None:
    if ctypes.CDLL(None, use_errno=True).prctl(*map(ctypes.c_ulong, (*arguments, 0, 0))):
        raise GpugateError(
            f"The daemon cannot be kept inside its disk quota: {os.strerror(ctypes.get_errno())}. "
            "Use a kernel with seccomp, or take `disk` out of the repo's limits."
        )
