"""The parts of the host that no container may be shown."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePosixPath

from . import paths

CLOSED_TREES = (
    *("/dev", "/proc", "/sys", "/run", "/var/run", "/etc", "/boot"),
    *("/var/lib/docker", "/var/lib/containerd", str(paths.STATE_DIR)),
)
# Whoever writes in one of these as root has the host.
SYSTEM_TREES = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib64", "/snap", "/nix", "/root", "/tmp"),
    *(f"/var/{name}" for name in ("lib", "log", "spool", "mail", "backups", "cache", "tmp")),
)


def overlapping_tree(path: str, trees: Sequence[str]) -> str | None:
    given = PurePosixPath(path)
    return next((t for t in trees if given.is_relative_to(t) or PurePosixPath(t).is_relative_to(given)), None)
