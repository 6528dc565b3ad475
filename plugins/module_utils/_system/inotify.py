"""Sleeping until an entry comes or goes in some folders. Only a hint: callers look for themselves."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

_MOVED_CREATED_OR_DELETED = 0x40 | 0x80 | 0x100 | 0x200
_ATTRIBUTES_CHANGED, _ITSELF_MOVED, _FOLDERS_ONLY = 0x4, 0x800, 0x1000000
_MASK = _MOVED_CREATED_OR_DELETED | _ATTRIBUTES_CHANGED | _ITSELF_MOVED | _FOLDERS_ONLY
_SPARE_INSTANCES, _SPARE_WATCHES = 8, (b"/", b"/dev", b"/etc", b"/run", b"/usr", b"/var")
_EVENT = struct.Struct("iIII")


def shortage() -> int:
    """Return the error that a daemon would meet if it asked for its instances and watches now, or 0."""
    libc = ctypes.CDLL(None, use_errno=True)
    with contextlib.ExitStack() as stack:
        for _instance in range(_SPARE_INSTANCES):
            if (descriptor := libc.inotify_init1(os.O_CLOEXEC)) < 0:
                return ctypes.get_errno()
            stack.callback(os.close, descriptor)
        is_refused = any(libc.inotify_add_watch(descriptor, folder, _MASK) < 0 for folder in _SPARE_WATCHES)
        return ctypes.get_errno() if is_refused else 0


class Watch(NamedTuple):
    # The same for as long as it is the same folder.
    number: int
    # None for any entry.
    name: str | None


class Inotify:
    """Tells which entries have changed in some folders. One serves the whole warden, since root has few."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        # Negative where none is left. Nothing is then watched, and duties go by their times alone.
        self.descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def watch(self, folder: str, name: str | None) -> Watch | None:
        """For a folder that is missing, watch for its coming. A dead file server blocks this."""
        while (number := self._libc.inotify_add_watch(self.descriptor, os.fsencode(folder), _MASK)) < 0:
            folder, name = os.path.split(folder)
            if not name or ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP):
                return None
        return Watch(number, name)

    def forget(self, number: int) -> None:
        self._libc.inotify_rm_watch(self.descriptor, number)

    def events(self) -> Iterator[tuple[int, str]]:
        """Yield each watch's number with an entry's name. There is no name where the folder itself is meant."""
        data, offset = os.read(self.descriptor, 1 << 16), 0
        while offset < len(data):
            number, _mask, _cookie, length = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + length
            yield number, os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
