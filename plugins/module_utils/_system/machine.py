"""Small facts about this machine: its boot, its kernels, which Python lasts, and whether its packages are changing."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

from .._base.files import read_text

SYSTEM_PYTHON = "/usr/bin/python3"
_MODULES, _LOADED_MODULES, _BOOT = Path("/lib/modules"), Path("/sys/module"), Path("/boot")
# apt holds the first for a whole upgrade, and dpkg the second for each step of one.
_LOCKS = (
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/rpm/.rpm.lock",
    "/usr/lib/sysimage/rpm/.rpm.lock",
)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def has_module(kernel: str, module: str) -> bool:
    """Tell whether a kernel has it built in, or could load it."""
    lists = (read_text(_MODULES / kernel / name) or "" for name in ("modules.builtin", "modules.dep"))
    is_loaded = kernel == platform.release() and (_LOADED_MODULES / module).exists()
    return is_loaded or any(re.search(rf"^\S*/{module}\.ko", text, re.MULTILINE) for text in lists)


def kernels_without(module: str) -> list[str]:
    """Look at the running kernel, and at the newest, which the next boot will most likely take."""
    installed = [file.name.removeprefix("vmlinuz-") for file in _BOOT.glob("vmlinuz-[0-9]*")]
    newest = sorted(installed, key=lambda kernel: list(map(int, re.findall(r"\d+", kernel))))[-1:]
    return [kernel for kernel in dict.fromkeys([platform.release(), *newest]) if not has_module(kernel, module)]


def minor_version(python: str) -> int | None:
    """Read it from the name of a distribution's interpreter, such as /usr/bin/python3.12."""
    found = re.fullmatch(r"(?:/usr)?/bin/python3\.(\d+)", python)
    return int(found[1]) if found else None


def lasting_python(ansibles: str) -> str:
    """Ansible picks the newest versioned name, which an upgrade of the distribution removes. The plain name stays."""
    system_minor = minor_version(os.path.realpath(SYSTEM_PYTHON)) or 0
    return SYSTEM_PYTHON if minor_version(ansibles) and system_minor >= 9 else ansibles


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
