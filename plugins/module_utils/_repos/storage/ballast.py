"""A file that holds disk space for the ledger and the queue. `write_atomically` draws on it when the disk is full."""

from __future__ import annotations

import os

from ..._base import paths
from ..._base.changes import Changes
from ..._base.duty import Again
from ..._system.disk import room_at

_LARGEST, _SHARE = 256 * 2**20, 100
_LOOK_SECONDS = 300.0


def keep_ballast(changes: Changes) -> Again:
    """The duty. It takes no space that a job is short of."""
    room = room_at(paths.BALLAST.parent)
    if room and not room.is_short:
        wanted = min(_LARGEST, room.size // _SHARE) >> 20 << 20
        if wanted > (paths.BALLAST.lstat().st_size if os.path.lexists(paths.BALLAST) else 0):
            with changes.warning_of("A full disk would keep the ledger from being written."):
                changes.do(f"set {wanted >> 20} MiB aside in {paths.BALLAST}", _allocate, wanted)
    return Again(_LOOK_SECONDS)


def _allocate(size: int) -> None:
    descriptor = os.open(paths.BALLAST, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        os.posix_fallocate(descriptor, 0, size)
    finally:
        os.close(descriptor)
