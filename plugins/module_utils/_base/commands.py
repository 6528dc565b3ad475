"""Running programs, never through a shell, and waiting only so long for them or for work that blocks in the kernel."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import subprocess
import threading
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass
from typing import TypeVar

from .errors import GpugateError

# sudo and systemd hand out different search paths.
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class CommandTimeoutError(GpugateError):
    """The program did not finish in time."""


@dataclass(frozen=True)
class Output:
    code: int
    stdout: str
    stderr: str


def _search_path() -> str:
    return os.pathsep.join(filter(None, [os.environ.get("PATH"), _SYSTEM_PATH]))


def find_program(name: str) -> str | None:
    return shutil.which(name, path=_search_path())


def run(*argv: str, stdin: str = "", timeout: float | None = 60, check: bool = True) -> Output:
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, "LC_ALL": "C", "PATH": _search_path()},
        )
    except OSError as error:
        raise GpugateError(f"Cannot run {argv[0]}: {error.strerror}. Install it and run again.") from error
    try:
        stdout, stderr = process.communicate(stdin, timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        # A process that is stuck in a GPU driver outlives SIGKILL.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
        raise CommandTimeoutError(f"`{shlex.join(argv)}` gave no answer in {timeout:g} s.") from None
    if check and process.returncode:
        raise GpugateError(f"`{shlex.join(argv)}` failed ({process.returncode}): {(stderr or stdout).strip()}")
    return Output(process.returncode, stdout, stderr)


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
