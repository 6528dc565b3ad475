"""Keeping room in root's share of inotify.

Each container's shim takes one of root's instances, of which many hosts allow 128, and root in a container draws on the
same share. A daemon that starts when none is left never notices a CDI spec.

The limits are raised in the running kernel alone. A file in sysctl.d could lower what the operator has set.
"""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .._base import paths
from .._base.changes import Changes
from .._base.codec import Codec, DamagedError
from .._base.files import locked
from .inotify import shortage

_LIMITS = Path("/proc/sys/fs/inotify")
_INSTANCES = "max_user_instances"
_LIMIT_OF = {errno.EMFILE: _INSTANCES, errno.ENOSPC: "max_user_watches"}
_LEAST_INSTANCES = 8192
_MOST_DOUBLINGS = 4
# Like the limits, it ends with the boot and outlasts a deleted RUN_DIR.
_NOTE = paths.RUN_DIR.with_name("gpugate.inotify")
CURE = "Raise fs.inotify.max_user_instances and fs.inotify.max_user_watches with sysctl"


@dataclass(frozen=True)
class _Raised:
    # Of each limit: what it was, and what gpugate made it.
    limits: Mapping[str, tuple[int, int]]


_RAISED = Codec(_Raised, 1, "")


def make_inotify_room(changes: Changes) -> None:
    """Where the limits are read-only, as in a container, that matters only once they are reached."""
    with locked(paths.RUN_DIR / "inotify.lock"), contextlib.suppress(OSError):
        _raise(_INSTANCES, _LEAST_INSTANCES)
        for _doubling in range(_MOST_DOUBLINGS):
            if not (name := _LIMIT_OF.get(shortage())):
                return
            _raise(name, 2 * _read(name))
    if shortage() in _LIMIT_OF:
        changes.warnings.append(f"Root's share of inotify is used up, and gpugate cannot enlarge it. {CURE}.")


def restore_inotify_limits(changes: Changes) -> None:
    """A limit that somebody has set since is theirs."""
    for name, (before, ours) in _raised().items():
        if _read(name) == ours:
            changes.do(f"set fs.inotify.{name} back to {before}", (_LIMITS / name).write_text, str(before))
    changes.remove(_NOTE)


def _raise(name: str, least: int) -> None:
    found = _read(name)
    if found < least:
        (_LIMITS / name).write_text(str(least))
        before, ours = _raised().get(name, (found, found))
        _RAISED.write(_NOTE, _Raised({**_raised(), name: (before if found == ours else found, least)}))


def _read(name: str) -> int:
    return int((_LIMITS / name).read_text())


def _raised() -> Mapping[str, tuple[int, int]]:
    with contextlib.suppress(DamagedError):
        return (_RAISED.read(_NOTE) or _Raised({})).limits
    return {}
