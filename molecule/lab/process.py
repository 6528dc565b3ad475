"""Running the programs that the lab is made with."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shlex
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

PROJECT = Path(__file__).resolve().parents[2]
# Outside the checkout: socket paths must be short, and the image is worth keeping between clones.
STATE = Path(os.environ.get("GPUGATE_LAB_DIR", f"/var/tmp/gpugate-lab-{os.geteuid()}"))

T = TypeVar("T")


class LabError(Exception):
    """Something in the lab failed."""


@dataclass(frozen=True)
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


def execute(
    argv: Sequence[str],
    *,
    stdin: str | bytes = b"",
    check: bool = True,
    timeout: float = 300,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Result:
    try:
        done = subprocess.run(
            argv,
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            capture_output=True,
            timeout=timeout,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            check=False,
        )
    except subprocess.TimeoutExpired as late:
        so_far = ((late.stdout or b"") + (late.stderr or b"")).decode(errors="replace")
        raise LabError(f"{shlex.join(argv)} did not end within {timeout:g} s:\n{so_far}") from None
    result = Result(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))
    if check and result.code:
        raise LabError(f"{shlex.join(argv)} failed ({result.code}):\n{result.output}")
    return result


def eventually(probe: Callable[[], T], what: str = "the condition", timeout: float = 60) -> T:
    """Return the probe's first true answer."""
    start = time.monotonic()
    while not (answer := probe()):
        if (waited := time.monotonic() - start) > timeout:
            raise LabError(f"gave up waiting for {what} after {timeout:g} s")
        # A probe often costs more than what it waits for, and takes that from the other host.
        time.sleep(min(1, 0.1 + waited / 10))
    return answer


@contextlib.contextmanager
def exclusively(name: str) -> Iterator[None]:
    STATE.mkdir(mode=0o700, parents=True, exist_ok=True)
    if STATE.lstat().st_uid != os.geteuid():
        raise LabError(f"{STATE} belongs to another account. Set GPUGATE_LAB_DIR to a folder of your own.")
    with open(STATE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
