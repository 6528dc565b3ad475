"""The mount table."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Mount:
    """Two mounts are equal if they show the same folder of the same filesystem."""

    filesystem: str
    device: str
    root: str
    options: tuple[str, ...] = field(default=(), compare=False)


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
        visible[_unescaped(row[4])] = Mount(filesystem, row[2], _unescaped(row[3]), options)
        points = {child[4] for child in children[row[0]]}
        waiting += [child for child in children[row[0]] if points.isdisjoint(_parents(child[4]))]
    return visible


def read_mounts(process: int | str = "self") -> Mounts:
    return parse_mounts(os.fsdecode(Path(f"/proc/{process}/mountinfo").read_bytes()))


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
