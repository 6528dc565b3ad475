"""The mount namespace of a running unit. Mounts can be added to it with no restart."""

from __future__ import annotations

import os
import posixpath
from dataclasses import dataclass

from .._common.commands import run
from . import systemd
from .mounts import Mounts, point_of, read_mounts

_MOST_LINKS = 10


def identity(path: str) -> tuple[int, int] | None:
    """What tells a file or folder from another that had its name before. There is none where it cannot be reached."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_read_only(folder: str) -> bool:
    return bool(os.statvfs(folder).f_flag & os.ST_RDONLY)


@dataclass(frozen=True)
class Namespace:
    unit: str
    pid: int

    def mounts(self) -> Mounts:
        return read_mounts(self.pid)

    def lacks(self, source: str, target: str | None = None) -> bool:
        """Tell whether `source` exists on the host, and the unit has nothing or something else in its place."""
        return identity(source) not in (None, identity(self._outside(self._resolved(target or source))))

    def cannot_write(self, folder: str) -> bool:
        """Tell whether a folder that the unit has is read-only for it alone."""
        return _is_read_only(self._outside(folder)) and not _is_read_only(folder)

    def show(self, source: str, target: str | None = None, writable: bool = False) -> None:
        """The mounts below `source` do not come along. Running containers keep what they have."""
        target = self._resolved(target or source)
        self.hide(target)
        self._make_room(source, target)
        systemd.systemctl("bind", "--mkdir", *([] if writable else ["--read-only"]), "--", self.unit, source, target)

    def hide(self, target: str) -> None:
        self._run("umount", "--lazy", "--no-canonicalize", "--", target, check=False)

    def _make_room(self, source: str, target: str) -> None:
        """A gate's hidden trees are empty and read-only, so systemd could make no mount point in one."""
        if os.path.isdir(source) and not os.path.lexists(self._outside(target)):
            mounts = self.mounts()
            tree = point_of(target, mounts)
            if mounts[tree].filesystem == "tmpfs" and mounts[tree].root == "/" and "ro" in mounts[tree].options:
                self._run("mount", "--no-mtab", "--options", "remount,rw", "--", tree)
                try:
                    os.makedirs(self._outside(target))
                finally:
                    self._run("mount", "--no-mtab", "--options", "remount,bind,ro", "--", tree)

    def _run(self, *command: str, check: bool = True) -> None:
        run("nsenter", f"--target={self.pid}", "--mount", *command, check=check)

    def _resolved(self, path: str) -> str:
        """Follow a link as the unit would. Through /proc, an absolute one would lead to the host's file."""
        for _link in range(_MOST_LINKS):
            if not os.path.islink(self._outside(path)):
                break
            path = posixpath.normpath(posixpath.join(posixpath.dirname(path), os.readlink(self._outside(path))))
        return path

    def _outside(self, path: str) -> str:
        return f"/proc/{self.pid}/root{path}"
