"""The repo's settings, as they are on disk now."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path

from .._access.members import MEMBERS_FILE, read_members
from .._base.errors import GpugateError
from .policy.refusal import Refusal
from .policy.settings import Settings, parse_settings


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
                with open(self._path, "rb") as stream:
                    cache = self._cache = (stamp, replace(parse_settings(json.load(stream)), uids=uids))
        except GpugateError as error:
            raise Refusal(f"every request is refused until the operator mends this: {error}") from None
        except (OSError, ValueError) as error:
            file, cause = (error.filename, error.strerror) if isinstance(error, OSError) else (self._path, error)
            raise Refusal(
                f"every request is refused while {file} cannot be read ({cause}). Ask the operator to run site.yml."
            ) from None
        return cache[1]
