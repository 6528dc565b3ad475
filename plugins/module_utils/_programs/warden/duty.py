"""What all of the warden's duties share."""

from __future__ import annotations

import logging
from collections.abc import Callable

from ..._common.errors import GpugateError

log = logging.getLogger(__name__)

LOOK_SECONDS = 1.0


def attempt(step: Callable[[], object]) -> None:
    """A step that fails is tried again at the duty's next turn."""
    try:
        step()
    except (GpugateError, OSError) as error:
        log.error("%s", error)
