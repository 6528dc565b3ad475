"""Docker's programs: their version, what differs by version, and which of a daemon's have been replaced."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..._base import paths
from ..._base.codec import Codec
from ..._base.commands import find_program, run
from ..._base.errors import GpugateError
from ..._base.versions import Version

# A daemon keeps these running. It starts the helpers anew for each container.
DAEMON_PROGRAMS = ("dockerd", "containerd")
_HELPERS = ("containerd-shim-runc-v2", "runc")

# Older ones read neither current CDI specs nor volume sub-paths.
OLDEST_ENGINE = (26, 1)
# From here on, a restart policy can start a container with a CDI device while its daemon is still starting.
_RESTORES_CDI_CONTAINERS = (28, 2)
# The first engine of each range, and the newest format of CDI specs that the range reads. Newest first.
_SPEC_FORMATS: tuple[tuple[Version, Version], ...] = (
    ((29, 2), (1, 1, 0)),
    ((28, 1), (1, 0, 0)),
    ((27, 4), (0, 8, 0)),
    ((26, 1), (0, 7, 0)),
    ((26, 0), (0, 6, 0)),
    ((25, 0, 17), (0, 8, 0)),
    ((), (0, 6, 0)),
)


@dataclass(frozen=True)
class _Answer:
    program: str | None = None
    version: Version | None = None


_ANSWER = Codec(_Answer, 1, "")


def parse_engine_version(text: str) -> Version | None:
    """Read `Docker version 26.1.5+dfsg1, build 411e817`. A development build has no number."""
    found = re.search(r"version v?(\d+(?:\.\d+)+)", text)
    return tuple(map(int, found[1].split("."))) if found else None


def ask_engine_version() -> Version | None:
    """Raise GpugateError where the program is there and does not run."""
    program = find_program("dockerd")
    if not program:
        return None
    last = _last_answer()
    return (
        last.version if last.program == _identity(program) else parse_engine_version(run(program, "--version").stdout)
    )


def installed_engine_version() -> Version | None:
    """Where the program fails, as for lack of memory or in mid-upgrade, its last answer stands."""
    with contextlib.suppress(GpugateError, OSError):
        if version := ask_engine_version():
            return version
    return _last_answer().version


def remember_engine_version() -> None:
    """Spare later callers the question, until the program is replaced. Callers exclude each other."""
    with contextlib.suppress(GpugateError, OSError):
        program = find_program("dockerd")
        if program and (identity := _identity(program)) != _last_answer().program:
            _ANSWER.write(_answer_file(), _Answer(identity, ask_engine_version()))


def newest_spec_version(engine_version: Version | None) -> Version:
    """With no engine to go by, every known version is accepted."""
    return next(newest for first, newest in _SPEC_FORMATS if engine_version is None or engine_version >= first)


def restores_cdi_containers() -> bool:
    return (installed_engine_version() or ()) >= _RESTORES_CDI_CONTAINERS


def _answer_file() -> Path:
    return paths.RUN_DIR / "engine-version.json"


def _last_answer() -> _Answer:
    with contextlib.suppress(GpugateError):
        return _ANSWER.read(_answer_file()) or _Answer()
    return _Answer()


def _identity(program: str) -> str:
    status = os.stat(program)
    return f"{program} {status.st_ino} {status.st_size} {status.st_ctime_ns}"


def installed_files() -> list[Path]:
    """Return the files that an upgrade replaces."""
    found = filter(None, map(find_program, (*DAEMON_PROGRAMS, *_HELPERS)))
    return sorted({Path(path) for program in found for path in (program, os.path.realpath(program))})


def replaced_programs(daemon_pids: Iterable[int]) -> dict[str, str]:
    """Return those of a daemon's programs whose file has gone, each with the link by which it can still be run."""
    replaced = {}
    for pid in daemon_pids:
        with contextlib.suppress(OSError):
            link = f"/proc/{pid}/exe"
            name = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
            if name in DAEMON_PROGRAMS and os.readlink(link).endswith(" (deleted)"):
                replaced[name] = link
    return replaced


def programs_run() -> bool:
    return all(_series(find_program(name)) for name in DAEMON_PROGRAMS)


def breaks_starts(replaced: Mapping[str, str]) -> bool:
    """An old containerd starts the new shim, which may speak another protocol from one minor version to the next."""
    return "containerd" in replaced and _series(replaced["containerd"]) != _series(find_program("containerd"))


def _series(program: str | None) -> str | None:
    """Return the major and minor version, or None where the program does not run."""
    with contextlib.suppress(GpugateError, OSError):
        if program:
            return _ask_series(program, _identity(program))
    return None


@functools.lru_cache(maxsize=256)
def _ask_series(program: str, _file: str) -> str:
    answer = run(program, "--version").stdout
    found = re.search(r"\d+\.\d+", answer)
    return found[0] if found else answer
