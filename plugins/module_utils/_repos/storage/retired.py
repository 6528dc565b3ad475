"""What retired repos leave under the data root. The warden measures each at once, and then daily."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..._base import paths
from ..._base.changes import Changes
from ..._base.codec import Codec
from ..._base.commands import run
from ..._base.duty import Again, Bell, Spawn, in_a_thread
from ..._base.files import read_text
from ..._declare.stored import HostConfig, read_host_config
from .repo_folder import is_ours

_LOOK_SECONDS = 60.0
_FRESH_SECONDS = 24 * 3600


@dataclass(frozen=True)
class _Sizes:
    # None until it has been measured.
    bytes: Mapping[str, int | None]


_SIZES = Codec(_Sizes, 1, "The warden writes it again within a minute.")


def list_retired(config: HostConfig) -> list[dict[str, Any]]:
    """Any account can ask. Only root can look into a repo's folder, so others learn from the warden which are ours."""
    sizes = (_SIZES.read(_sizes_file()) or _Sizes({})).bytes
    return [
        {"name": folder.name, "path": str(folder), "bytes": sizes.get(folder.name)}
        for folder in _undeclared(config)
        if folder.name in sizes or _is_visibly_ours(folder)
    ]


class Measurer:
    """The duty. Each measurement has a thread, since one can take hours."""

    def __init__(self, spawn: Spawn = in_a_thread) -> None:
        self._spawn, self._bell = spawn, Bell()
        self._due: dict[Path, float] = {}
        self._measured: dict[Path, int | None] = {}

    def take_turn(self, _changes: Changes) -> Again:
        self._bell.clear()
        folders = list(filter(is_ours, _undeclared(read_host_config())))
        for gone in self._due.keys() - folders:
            del self._due[gone]
            self._measured.pop(gone, None)
        for folder in folders:
            if time.monotonic() >= self._due.get(folder, 0):
                self._due[folder] = time.monotonic() + _FRESH_SECONDS
                self._spawn(partial(self._measure, folder))
        sizes = _Sizes({folder.name: self._measured.get(folder) for folder in folders})
        if not folders:
            _sizes_file().unlink(missing_ok=True)
        elif read_text(_sizes_file()) != _SIZES.text(sizes):
            _SIZES.write(_sizes_file(), sizes)
        return Again(_LOOK_SECONDS, files=[paths.HOST_CONFIG], readable=[self._bell])

    def _measure(self, folder: Path) -> None:
        # Files that vanish meanwhile make `du` fail, and it still prints the sum of the others.
        du = ("ionice", "--class=idle", "--ignore", "nice", "du", "--summarize", "--one-file-system", "--block-size=1")
        total = run(*du, "--", str(folder), timeout=None, check=False).stdout.partition("\t")[0]
        self._measured[folder] = int(total) if total.isdigit() else None
        self._bell.ring()


def _undeclared(config: HostConfig) -> list[Path]:
    return [folder for folder in sorted(Path(config.data_root).glob("*")) if folder.name not in config.repos]


def _sizes_file() -> Path:
    return paths.RUN_DIR / "retired.json"


def _is_visibly_ours(folder: Path) -> bool:
    with contextlib.suppress(PermissionError):
        return is_ours(folder)
    return False
