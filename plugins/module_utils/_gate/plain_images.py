"""The images that were lately seen to declare no volume, so that a run of creates asks about its image once."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any

from .policy.routes import Route

# For what changes past this gate. At worst, a volume goes unmarked.
_FRESH_SECONDS = 10.0
_MOST_IMAGES = 256
_PLAIN: dict[str, Any] = {"Config": {}}


def may_change_images(route: Route) -> bool:
    return route.method != "GET" and route.path.startswith(("/images", "/build", "/commit", "/grpc"))


class PlainImages:
    """All of a gate's sessions share one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changes_under_way = 0
        self._seen_at: dict[tuple[str, str], float] = {}

    def find(self, engine: str, reference: str, look_up: Callable[[], dict[str, Any] | None]) -> dict[str, Any] | None:
        """Return enough of the image's description to tell its volumes."""
        key, now = (engine, reference), time.monotonic()
        # A change replaces the dictionary, so an answer from before it is never read.
        seen_at = {} if self._changes_under_way else self._seen_at
        if key in seen_at and now - seen_at[key] < _FRESH_SECONDS:
            return _PLAIN
        image = look_up()
        if len(seen_at) >= _MOST_IMAGES:
            seen_at.clear()
        if image and not (image.get("Config") or {}).get("Volumes"):
            seen_at[key] = now
        return image

    def begin_change(self) -> Callable[[], None]:
        """Return what to call when it has ended."""
        self._count(1)
        return lambda: self._count(-1)

    def _count(self, step: int) -> None:
        with self._lock:
            self._changes_under_way += step
            self._seen_at = {}


PLAIN_IMAGES = PlainImages()
