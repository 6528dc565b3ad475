"""The mount table."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class Mount:
    point: str
    filesystem: str


def parse_mounts(mountinfo: str) -> list[Mount]:
    """Return the mounts in the order in which they were made."""
    mounts = []
    for line in filter(None, mountinfo.split("\n")):
        fields = line.split(" ")
        point = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), fields[4])
        mounts.append(Mount(point, fields[fields.index("-", 6) + 1]))
    return mounts


def read_mounts(process: int | str = "self") -> list[Mount]:
    return parse_mounts(os.fsdecode(Path(f"/proc/{process}/mountinfo").read_bytes()))


def mount_points_below(folder: Path | str, mounts: list[Mount]) -> list[str]:
    return sorted({mount.point for mount in mounts if PurePosixPath(folder) in PurePosixPath(mount.point).parents})
