"""Keeping a repo's daemon, and with it every container and build step, inside the repo's quota.

A file's owner may give it another project, or stop a folder from handing its project on. A seccomp filter on the daemon
refuses both to all that descends from it, beside Docker's own profile. That also keeps dockerd from making projects of
its own for `--storage-opt size`.
"""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import struct

from ..._common.errors import GpugateError
from .quota_calls import SET_ATTRIBUTES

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


def confine() -> None:
    """Confine this process and whatever it starts."""
    instructions = program(platform.machine())
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *each) for each in instructions))
    header = ctypes.create_string_buffer(struct.pack("HP", len(instructions), ctypes.addressof(code)))
    _prctl(_PR_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(header))
    # On ext4, a process with this capability writes past any quota, as dockerd would with images and logs.
    _prctl(_PR_CAPBSET_DROP, _CAP_SYS_RESOURCE, 0)


def program(machine: str) -> list[Instruction]:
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
