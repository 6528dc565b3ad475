"""Waiting only so long for work that can block in the kernel, as any look at a dead NFS server does."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

from .errors import GpugateError

T = TypeVar("T")


class NoAnswerError(GpugateError):
    """The work goes on in the background, and does not keep the process alive."""


def within(seconds: float, what: str, work: Callable[[], T]) -> T:
    outcome: futures.Future[T] = futures.Future()

    def attempt() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    if not futures.wait([outcome], seconds).done:
        raise NoAnswerError(f"{what} gave no answer in {seconds:g} s. Check the file server or disk behind it.")
    return outcome.result()
