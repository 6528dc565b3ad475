"""The repo's settings, as they are on disk now."""

from __future__ import annotations

import os
from pathlib import Path

from .._access.members import MEMBERS_FILE, read_members
from .._base.errors import GpugateError
from .policy.refusal import Refusal
from .policy.settings import GATE_FILE, Settings


class SettingsFile:
    """Costs a request one stat of each file. Threads share it: the cache is replaced in one assignment."""

    def __init__(self, path: Path) -> None:
        self._path, self._members = str(path), str(path.with_name(MEMBERS_FILE))
        self._cache: tuple[object, Settings] | None = None

    def current(self) -> Settings:
        try:
            stamp = [(s.st_ino, s.st_size, s.st_ctime_ns) for s in map(os.stat, (self._path, self._members))]
            cache = self._cache
            if cache is None or cache[0] != stamp:
                uids = frozenset(read_members(Path(self._members)).uids.values())
                if (stored := GATE_FILE.read(Path(self._path))) is None:
                    raise GpugateError(f"{self._path} has gone. Run site.yml.")
                cache = self._cache = (stamp, Settings(**vars(stored), uids=uids))
        except GpugateError as error:
            raise Refusal(f"every request is refused until the operator mends this: {error}") from None
        except OSError as error:
            raise Refusal(
                f"every request is refused while {error.filename} cannot be read ({error.strerror}). "
                "Ask the operator to run site.yml."
            ) from None
        return cache[1]
