"""Whether a package manager is at work."""

from __future__ import annotations

import os

# apt holds the first for a whole upgrade, and dpkg the second for each step of one.
_LOCKS = (
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/rpm/.rpm.lock",
    "/usr/lib/sysimage/rpm/.rpm.lock",
)


def are_being_installed() -> bool:
    return any(map(_is_held, _LOCKS))


def _is_held(lock: str) -> bool:
    try:
        with open(lock, "rb") as stream:
            # Only a test: taking the lock, however briefly, could fail an upgrade that is starting.
            os.lockf(stream.fileno(), os.F_TEST, 0)
    except FileNotFoundError:
        return False
    except (BlockingIOError, PermissionError):
        return True
    return False
