"""The CDI specs that only one repo's daemon reads. They are in its view's own /run, so none outlasts a boot.

An engine resolves a name at each start, by a restart policy too, and takes it from the last folder that defines it. So
a spec here can give one container a name of its own, and can keep any name of /etc/cdi from resolving.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..._base import paths
from ..._base.errors import GpugateError
from ..._base.files import aside_of, make_directory, read_text, to_json
from ..view import view_pid

OWN_SPECS = f"{paths.VIEW_DIR}/specs"
# An engine refuses a start for a node that it cannot find, and quotes its path.
_NO_NODE = {"deviceNodes": [{"path": "/gpugate/this-repo-may-not-start-a-container-on-that-card-now"}]}
_READ_SECONDS = 5


class OwnSpecs:
    def __init__(self, repo: str, folder: Path) -> None:
        self._repo, self._folder = repo, folder

    @classmethod
    def of(cls, repo: str) -> OwnSpecs | None:
        """A repo whose view is down has none."""
        pid = view_pid(repo)
        return cls(repo, Path(f"/proc/{pid}/root{OWN_SPECS}")) if pid else None

    def closed(self) -> frozenset[str]:
        names: set[str] = set()
        for file in self._folder.glob("closed.*.json"):
            with contextlib.suppress(KeyError, TypeError, ValueError):
                spec = json.loads(read_text(file) or "")
                names.update(f"{spec['kind']}={device['name']}" for device in spec["devices"])
        return frozenset(names)

    def close(self, names: Collection[str]) -> None:
        """Keep these names from resolving, and no others. A spec has one kind."""
        kinds: dict[str, list[str]] = {}
        for kind, _separator, device in (name.partition("=") for name in sorted(names)):
            kinds.setdefault(kind, []).append(device)
        files = {self._folder / f"closed.{kind.replace('/', '+')}.json": kind for kind in kinds}
        for file, kind in files.items():
            devices = [{"name": device, "containerEdits": _NO_NODE} for device in kinds[kind]]
            self._put(file, {"cdiVersion": "0.6.0", "kind": kind, "devices": devices})
        for file in set(self._folder.glob("closed.*.json")) - set(files):
            file.unlink(missing_ok=True)

    def published(self) -> frozenset[str]:
        """Return the tokens of the containers' own names that resolve."""
        return frozenset(file.stem for file in self._folder.glob("[0-9a-f]*.json") if "." not in file.stem)

    def publish(self, token: str, spec: dict[str, Any]) -> None:
        """Return once the engine knows. It reads specs in its own time, and resolves no name while it does."""
        file, deadline = self._folder / f"{token}.json", time.monotonic() + _READ_SECONDS
        self._put(file, spec)
        while not file.stat().st_atime:
            if time.monotonic() > deadline:
                raise GpugateError(f"the daemon of repo {self._repo} does not notice new CDI specs. See its journal")
            time.sleep(0.001)

    def withdraw(self, token: str) -> None:
        (self._folder / f"{token}.json").unlink(missing_ok=True)

    def _put(self, file: Path, spec: dict[str, Any]) -> None:
        make_directory(self._folder)
        aside_of(file).write_text(to_json(spec))
        aside_of(file).chmod(0o644)
        # Reading sets this again.
        os.utime(aside_of(file), (0, time.time()))
        os.replace(aside_of(file), file)
