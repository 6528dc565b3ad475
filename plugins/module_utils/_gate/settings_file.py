"""The repo's settings, as they are on disk now."""

from __future__ import annotations

import json
import os
from pathlib import Path

from .policy.refusal import Refusal
from .policy.settings import Settings, parse_settings


class SettingsFile:
    """Costs one stat a request. Threads share it: the cache is replaced in one assignment."""

    def __init__(self, path: Path) -> None:
        self._path = str(path)
        self._cache: tuple[tuple[int, ...], Settings] | None = None

    def current(self) -> Settings:
        try:
            status = os.stat(self._path)
            stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
            cache = self._cache
            if cache is None or cache[0] != stamp:
                with open(self._path, "rb") as stream:
                    cache = self._cache = (stamp, parse_settings(json.load(stream)))
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise Refusal(
                f"every request is refused while {self._path} cannot be read ({cause}). "
                "Ask the operator to run site.yml."
            ) from None
        return cache[1]
