"""What all of the warden's duties share."""

from __future__ import annotations

import logging
from collections.abc import Callable

from .._base.changes import Changes
from .._base.errors import GpugateError

log = logging.getLogger(__name__)

LOOK_SECONDS = 1.0


def attempt(step: Callable[[], object]) -> None:
    """A step that fails is tried again at the duty's next turn."""
    try:
        step()
    except (GpugateError, OSError) as error:
        log.error("%s", error)


class Mender:
    """Logs what each turn mends, and what it cannot when that is news."""

    def __init__(self) -> None:
        self._said: list[str] = []

    def mend(self, align: Callable[[Changes], object]) -> None:
        changes = Changes(check_mode=False)
        with changes.warning_of("Cannot mend the host."):
            align(changes)
        for warning in changes.warnings:
            if warning not in self._said:
                log.error("%s", warning)
        if changes.actions and not changes.warnings:
            log.info("Mended: %s.", "; ".join(changes.actions))
        self._said = changes.warnings
