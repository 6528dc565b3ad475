"""A named pipe on which any account can call a duty. Unlike a file, it neither fills /run nor needs room there."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import termios
import time
from pathlib import Path

_FLAGS = os.O_NONBLOCK | os.O_NOFOLLOW


class Doorbell:
    """The duty's end."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pipe = -1

    def fileno(self) -> int:
        return self._pipe

    def install(self) -> bool:
        """Return whether it can be rung. Somebody may have tidied /run since the last turn."""
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(self._pipe), self.path.lstat()):
                return True
        self._close()
        with contextlib.suppress(OSError):
            self.path.unlink(missing_ok=True)
            os.mkfifo(self.path, 0o600)
            # For writing too, or it would read as ended whenever no one else has it open.
            self._pipe = os.open(self.path, os.O_RDWR | _FLAGS)
            os.fchmod(self._pipe, 0o622)
        return self._pipe >= 0

    def rings(self) -> int:
        return _unread(self._pipe) if self._pipe >= 0 else 0

    def answer(self, rings: int) -> None:
        """Let those who rang go on."""
        if rings:
            os.read(self._pipe, rings)

    def _close(self) -> None:
        if self._pipe >= 0:
            os.close(self._pipe)
        self._pipe = -1

    __del__ = _close


def ring(path: Path, patience_seconds: float = 0) -> bool:
    """Return whether a duty listens, once it has answered or the patience is spent."""
    try:
        pipe = os.open(path, os.O_WRONLY | _FLAGS)
    except OSError:
        return False
    with contextlib.suppress(OSError):
        os.write(pipe, b"\n")
        deadline = time.monotonic() + patience_seconds
        while _unread(pipe) and time.monotonic() < deadline:
            time.sleep(0.02)
    os.close(pipe)
    return True


def _unread(pipe: int) -> int:
    return int(struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0])
