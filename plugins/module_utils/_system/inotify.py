"""Sleeping until an entry comes or goes in some folders. Only a hint: callers look for themselves."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

_MOVED_CREATED_OR_DELETED = 0x40 | 0x80 | 0x100 | 0x200
_EVENT = struct.Struct("iIII")


class FolderWatch:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def sleep(self, folders: Iterable[Path], seconds: float) -> None:
        for folder in folders:
            # Watching twice is harmless, and a folder that is missing now may exist next time.
            self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), _MOVED_CREATED_OR_DELETED)
        select.select([self._descriptor] if self._descriptor >= 0 else [], [], [], seconds)
        with contextlib.suppress(OSError):
            os.read(self._descriptor, 1 << 16)


class Inotify:
    """Tells which entries have come or gone in some folders. One serves the whole warden, since root has few."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        # Negative where none is left. Nothing is then watched, and duties go by their times alone.
        self.descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def watch(self, folder: Path) -> int | None:
        """Return the watch's number, which stays the same for as long as it is the same folder."""
        number: int = self._libc.inotify_add_watch(self.descriptor, os.fsencode(folder), _MOVED_CREATED_OR_DELETED)
        return number if number >= 0 else None

    def forget(self, number: int) -> None:
        self._libc.inotify_rm_watch(self.descriptor, number)

    def events(self) -> Iterator[tuple[int, str]]:
        """Yield each watch's number with an entry's name. There is no name where the folder itself has gone."""
        data, offset = os.read(self.descriptor, 1 << 16), 0
        while offset < len(data):
            number, _mask, _cookie, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            yield number, os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
