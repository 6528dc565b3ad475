"""The mount table, and the mount namespace of a running unit, to which mounts can be added with no restart."""

from __future__ import annotations

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .._base.commands import run
from . import systemd


@dataclass(frozen=True)
class Mount:
    """Two mounts are equal if they show the same folder of the same filesystem."""

    filesystem: str
    device: str
    root: str
    options: tuple[str, ...] = field(default=(), compare=False)
    number: int = field(default=0, compare=False)


# By mount point.
Mounts = Mapping[str, Mount]


def parse_mounts(mountinfo: str) -> Mounts:
    """Return the mounts that paths lead to, and not those that a later mount has covered."""
    rows = [line.split(" ") for line in mountinfo.split("\n") if line]
    numbers = {row[0] for row in rows}
    children = defaultdict(list)
    for row in rows:
        children[row[1] if row[1] in numbers and row[1] != row[0] else None].append(row)
    visible, waiting = {}, list(children[None])
    while waiting:
        row = waiting.pop()
        filesystem, options = row[row.index("-", 6) + 1], tuple(row[5].split(","))
        options += ("allow_other",) if "allow_other" in row[-1].split(",") else ()
        visible[_unescaped(row[4])] = Mount(filesystem, row[2], _unescaped(row[3]), options, int(row[0]))
        points = {child[4] for child in children[row[0]]}
        waiting += [child for child in children[row[0]] if points.isdisjoint(_parents(child[4]))]
    return visible


def read_mounts(process: int | str = "thread-self") -> Mounts:
    return parse_mounts(os.fsdecode(Path(f"/proc/{process}/mountinfo").read_bytes()))


def open_to_root(mounts: Mounts) -> Mounts:
    """A member's own FUSE mounts are closed to root, and so to containers."""
    return {p: m for p, m in mounts.items() if m.filesystem.partition(".")[0] != "fuse" or "allow_other" in m.options}


def mounts_below(folder: str, mounts: Mounts) -> Mounts:
    prefix = folder.rstrip("/") + "/"
    return {point: mounts[point] for point in sorted(mounts) if point.startswith(prefix) and point != folder}


def mount_of(path: str, mounts: Mounts) -> Mount | None:
    """Return the mount that a real path is on, or would be if it were made."""
    return mounts.get(point_of(path, mounts))


def point_of(path: str, mounts: Mounts) -> str:
    return next((point for point in (path, *_parents(path)) if point in mounts), "/")


def _parents(path: str) -> list[str]:
    return [path[:index] or "/" for index in range(len(path) - 2, -1, -1) if path[index] == "/"]


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), text)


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
