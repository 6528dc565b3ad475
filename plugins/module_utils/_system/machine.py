"""Small facts about this machine: which boot it is, which Python lasts, and whether packages are being installed."""

from __future__ import annotations

import os
import re
from pathlib import Path


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


SYSTEM_PYTHON = "/usr/bin/python3"


def minor_version(python: str) -> int | None:
    """Read it from the name of a distribution's interpreter, such as /usr/bin/python3.12."""
    found = re.fullmatch(r"(?:/usr)?/bin/python3\.(\d+)", python)
    return int(found[1]) if found else None


def lasting_python(ansibles: str) -> str:
    """Ansible picks the newest versioned name, which an upgrade of the distribution removes. The plain name stays."""
    system_minor = minor_version(os.path.realpath(SYSTEM_PYTHON)) or 0
    return SYSTEM_PYTHON if minor_version(ansibles) and system_minor >= 9 else ansibles


# apt holds the first for a whole upgrade, and dpkg the second for each step of one.
_LOCKS = (
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/rpm/.rpm.lock",
    "/usr/lib/sysimage/rpm/.rpm.lock",
)


def packages_are_being_installed() -> bool:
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
