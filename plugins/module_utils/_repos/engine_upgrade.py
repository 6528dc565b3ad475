"""Following an upgrade of Docker's packages, which restart the machine's own daemon and no repo's.

A repo's containers run on through its daemon's restart, but attached sessions and builds are cut.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .._common import paths
from .._common.commands import find_program, run
from .._common.errors import GpugateError
from .._system import packages, systemd, unit_names
from .._system.cgroups import processes

PROGRAMS = ("dockerd", "containerd")


@dataclass(frozen=True)
class Upgrade:
    """What is known of a daemon whose programs have been replaced."""

    packages_are_busy: bool
    new_programs_run: bool
    # An old containerd starts the new shim, which may speak another protocol from one minor release to the next.
    breaks_starts: bool
    has_clients: bool

    @property
    def obstacle(self) -> str | None:
        if self.packages_are_busy:
            return "once the package manager has finished"
        if not self.new_programs_run:
            return f"once {' and '.join(PROGRAMS)} run again; reinstall their packages"
        if self.has_clients and not self.breaks_starts:
            return "once no client is connected"
        return None


def pending_upgrade(repo: str) -> Upgrade | None:
    replaced = replaced_programs(repo)
    if not replaced:
        return None
    installed = {name: _release(find_program(name)) for name in PROGRAMS}
    return Upgrade(
        packages_are_busy=packages.are_being_installed(),
        new_programs_run=all(installed.values()),
        breaks_starts="containerd" in replaced and _release(replaced["containerd"]) != installed["containerd"],
        has_clients=has_clients(repo, run("ss", "--unix", "--no-header", "state", "established").stdout),
    )


def describe_wait(repo: str, obstacle: str) -> str:
    return f"The daemon of repo {repo} still runs the Docker from before an upgrade. The warden restarts it {obstacle}."


def restart_daemon(repo: str) -> None:
    # A daemon that is stopped, or that a run is stopping, is left to that.
    systemd.systemctl("try-restart", "--job-mode=fail", unit_names.engine(repo))


def replaced_programs(repo: str) -> Mapping[str, str]:
    """Return those of the daemon's programs whose file has gone, each with the link by which it can still be run."""
    replaced = {}
    for pid in processes(repo, unit_names.engine(repo)):
        with contextlib.suppress(OSError):
            link = f"/proc/{pid}/exe"
            name = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
            if name in PROGRAMS and os.readlink(link).endswith(" (deleted)"):
                replaced[name] = link
    return replaced


def has_clients(repo: str, socket_table: str) -> bool:
    """Read what `ss` prints. A socket with no peer is one that its server never closed."""
    sockets = {str(paths.gate_socket(repo)), str(paths.engine_socket(repo))}
    rows = (line.split() for line in socket_table.splitlines())
    return any(row[6] != "0" for row in rows if len(row) == 7 and row[3] in sockets)


def _release(program: str | None) -> str | None:
    """Return the major and minor version, or None where the program does not run."""
    with contextlib.suppress(GpugateError, OSError):
        if program:
            status = os.stat(program)
            return _ask_release(program, (status.st_ino, status.st_ctime_ns))
    return None


@functools.lru_cache(maxsize=256)
def _ask_release(program: str, _identity: tuple[int, int]) -> str:
    answer = run(program, "--version").stdout
    found = re.search(r"\d+\.\d+", answer)
    return found[0] if found else answer
