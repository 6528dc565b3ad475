"""How the gate says no."""

from __future__ import annotations

import json

from ..._common.errors import GpugateError

_LONGEST_QUOTE = 200


class Refusal(GpugateError):
    """A request that is not forwarded. The message says what was refused and what to use instead.

    It goes to the journal too, so it names fields, paths and devices, and never quotes a value that may be a secret.
    """

    def __init__(self, message: str, status: int = 403) -> None:
        super().__init__(message)
        self.status = status


class HardwareRefusal(Refusal):
    """A way to reach hardware other than by CDI name. Whoever knows the repo's grants adds the right spelling."""


def quoted(text: str) -> str:
    """Quote a client's text so that it can neither break a log line nor drive a terminal."""
    return json.dumps(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")
