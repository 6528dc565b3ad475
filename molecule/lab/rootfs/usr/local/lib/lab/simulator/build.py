"""Making the running lab host show a machine's hardware."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

from .layout import Entry, File, Link, layout
from .machine import STATE, Machine, replace_file

_MADE = STATE.with_name("made.json")
_PAYLOADS = Path(__file__).parents[1]
_KERNEL_RELEASE = Path("/proc/sys/kernel/osrelease")


def cover_kernel_trees(machine: Machine) -> None:
    """Put writable filesystems where the kernel would show hardware, which also hides the real machine's."""
    kept = {
        link: os.readlink(link)
        for link in Path("/sys/class").glob("*/*")
        if link.is_symlink() and link.parent.name not in ("drm", "kfd", "net")
    }
    for tree in ("/sys/class", "/sys/bus/pci", "/proc/driver"):
        _run("mount", "-t", "tmpfs", "-o", "mode=755", "simulated", tree)
    for link, target in kept.items():
        _make(link, Link(target))
    # Unlike a copy, this shows each network namespace its own interfaces.
    _make(Path("/sys/class/net"), Link("../devices/virtual/net"))

    if machine.wsl or "microsoft" in _KERNEL_RELEASE.read_text().lower():
        release = Path("/run/lab-osrelease")
        release.write_text("6.6.87.2-microsoft-standard-WSL2\n" if machine.wsl else "6.6.87-generic\n")
        _run("mount", "--bind", str(release), str(_KERNEL_RELEASE))


def install_software(machine: Machine) -> None:
    has_driver = bool(machine.fitted("nvidia")) and machine.driver != "absent" and not machine.wsl
    for payload, is_wanted in (("driver", has_driver), ("toolkit", machine.toolkit)):
        if is_wanted:
            shutil.copytree(_PAYLOADS / payload, "/", dirs_exist_ok=True)
    if machine.toolkit:
        _run("systemctl", "enable", "--now", "--no-block", "nvidia-cdi-refresh.path", "nvidia-cdi-refresh.service")


def show(machine: Machine) -> None:
    """Touch only what differs, as a watcher of /dev would see it on real hardware."""
    wanted = layout(machine)
    for path in set(json.loads(_MADE.read_text()) if _MADE.exists() else ()) - set(wanted):
        _remove(Path(path))
    # The kernel describes a device before its node appears.
    for path in sorted(wanted, key=lambda path: path.startswith("/dev/")):
        if not _is_current(Path(path), wanted[path]):
            _make(Path(path), wanted[path])
    replace_file(_MADE, json.dumps(list(wanted)))


def _is_current(path: Path, entry: Entry) -> bool:
    if isinstance(entry, Link):
        return path.is_symlink() and os.readlink(path) == entry.target
    if isinstance(entry, File):
        return path.is_file() and path.read_text() == entry.text
    return path.is_char_device() and path.stat().st_rdev == os.makedev(entry.major, entry.minor)


def _make(path: Path, entry: Entry) -> None:
    if isinstance(entry, File):
        replace_file(path, entry.text, entry.mode)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if isinstance(entry, Link):
        path.symlink_to(entry.target)
        return
    os.mknod(path, stat.S_IFCHR | entry.mode, os.makedev(entry.major, entry.minor))
    os.chown(path, 0, entry.gid)
    path.chmod(entry.mode)


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        os.removedirs(path.parent)


def _run(*argv: str) -> None:
    subprocess.run(argv, check=True)
