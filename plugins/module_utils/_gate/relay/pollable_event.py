"""A flag that threads can wait for in the same poll as their sockets."""

from __future__ import annotations

import os


class PollableEvent:
    def __init__(self) -> None:
        self._outlet, self._inlet = os.pipe()
        self.is_set = False

    def set(self) -> None:
        if not self.is_set:
            self.is_set = True
            # A pipe with no writer stays ready for every waiter.
            os.close(self._inlet)

    def fileno(self) -> int:
        return self._outlet

    def close(self) -> None:
        self.set()
        os.close(self._outlet)
