"""The parts of the host that no container may be shown."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePosixPath

from . import paths

CLOSED_TREES = (
    *("/dev", "/proc", "/sys", "/run", "/var/run", "/etc", "/boot"),
    *("/var/lib/docker", "/var/lib/containerd", str(paths.STATE_DIR)),
)


def overlapping_tree(path: str, trees: Sequence[str]) -> str | None:
    given = PurePosixPath(path)
    return next((t for t in trees if given.is_relative_to(t) or PurePosixPath(t).is_relative_to(given)), None)
