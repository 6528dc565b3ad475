"""Sleeping until an entry comes or goes in some folders. Only a hint: callers look for themselves."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
from collections.abc import Iterable
from pathlib import Path

_MOVED_CREATED_OR_DELETED = 0x40 | 0x80 | 0x100 | 0x200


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
