"""Writing state so that a reader or a crash sees the old content or the new, and telling our files from others'."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from . import paths
from .errors import GpugateError

_BALLAST_STEP = 2**20


def read_text(path: Path) -> str | None:
    """Return the file's text, or None where there is no such file."""
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return None


def to_json(value: object) -> str:
    return json.dumps(value, indent=2, sort_keys=True) + "\n"


def make_directory(path: Path, mode: int = 0o755) -> None:
    """Create a directory and its parents whatever the umask. Existing ones are left as they are."""
    if path.is_dir():
        return
    make_directory(path.parent)
    with contextlib.suppress(FileExistsError):
        path.mkdir(mode)
        path.chmod(mode)


def aside_of(path: Path) -> Path:
    """A fixed name, so that killed writers leave at most one stray file."""
    return path.with_name(f".{path.name}.new")


def write_atomically(path: Path, text: str, mode: int = 0o644) -> None:
    """Replace `path` in one step. Writers of one path must exclude each other, as `locked` does."""
    aside = aside_of(path)
    try:
        make_directory(path.parent)
        with open(os.open(aside, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "wb") as stream:
            stream.write(text.encode())
            stream.flush()
            os.fchmod(stream.fileno(), mode)
            os.fsync(stream.fileno())
        os.replace(aside, path)
        _sync_directory(path.parent)
    except OSError as error:
        with contextlib.suppress(OSError):
            aside.unlink()
        if not (error.errno == errno.ENOSPC and _draw_on_ballast(path, len(text))):
            raise GpugateError(
                f"Cannot write {path}: {error.strerror}. Free space or repair that filesystem, then run again."
            ) from error
        write_atomically(path, text, mode)


def _draw_on_ballast(path: Path, size: int) -> bool:
    """Return whether that has made room. It is only for what decides who may use a card."""
    with contextlib.suppress(OSError):
        ballast = paths.BALLAST.stat()
        if path.parent == paths.STATE_DIR and ballast.st_size and ballast.st_dev == path.parent.stat().st_dev:
            os.truncate(paths.BALLAST, max(0, ballast.st_size - size - _BALLAST_STEP))
            return True
    return False


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(path: Path, timeout: float = 180) -> Iterator[None]:
    """Hold the lock file `path`. Only its owner can open it, so no other account can stall a writer."""
    make_directory(path.parent)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        deadline = time.monotonic() + timeout
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                raise GpugateError(
                    f"Another run has held {path} for {timeout:g} s. Let it finish (`lslocks` names it) and run again."
                )
            time.sleep(0.02)
        yield
    finally:
        os.close(descriptor)


def locked_unless(check_mode: bool, path: Path, timeout: float = 180) -> AbstractContextManager[None]:
    """Check mode changes nothing, so it does not even create the lock file."""
    return contextlib.nullcontext() if check_mode else locked(path, timeout)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


HEADER = "# Written by gpugate.host. The next run undoes any edit.\n"
_BYTES_TO_JUDGE = 1 << 20


class FileKind(NamedTuple):
    what: str
    # What every release writes at the start of such a file, so that one that was cut short is known too.
    beginning: str
    cure: str

    def is_at(self, path: Path) -> bool:
        if not (os.path.lexists(path) and stat.S_ISREG(path.lstat().st_mode)):
            return False
        with open(path, encoding="utf-8", errors="replace") as stream:
            return re.match(self.beginning, stream.read(_BYTES_TO_JUDGE), re.DOTALL) is not None

    def obstacle(self, path: Path) -> str | None:
        """Say why such a file must not be written at `path`. An empty file there holds nothing to lose."""
        if not os.path.lexists(path) or self.is_at(path):
            return None
        status = path.lstat()
        if stat.S_ISREG(status.st_mode) and not status.st_size:
            return None
        found = {stat.S_IFDIR: "a folder", stat.S_IFLNK: "a symlink"}.get(stat.S_IFMT(status.st_mode), "a file")
        return f"{path} is {found}, and not {self.what}, so it is left alone. {self.cure}"

    def require_room(self, path: Path) -> None:
        if obstacle := self.obstacle(path):
            raise GpugateError(obstacle)


INVENTORY = FileKind(
    "gpugate's inventory",
    # The second form is for a file that somebody has reformatted.
    r'\{\n  "cdi_devices": \[|\s*\{(?=.*"format":)(?=.*"recorded_at":)(?=.*"cdi_devices":)',
    "Set gpugate_inventory_path to a file of its own, or move that away.",
)
METRICS = FileKind(
    "gpugate's metrics", "# HELP gpugate_", "Set gpugate_metrics_file to a file of its own, or move that away."
)
LOGIN_FILE = FileKind("a file of gpugate's", re.escape(HEADER), "Move it away.")
COMMAND = FileKind("gpugate's command", re.escape(f"#!/bin/sh\n{HEADER}"), "Move it away.")
COMPLETION = FileKind("gpugate's completion", f"(#compdef gpugate\n)?{re.escape(HEADER)}", "Move it away.")
