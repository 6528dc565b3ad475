"""Asking the warden for what the gate has no privilege to do. A request and its answer are one line of JSON each."""

from __future__ import annotations

import json
import socket
from http import HTTPStatus
from typing import Any

from .._base import paths
from .policy.refusal import Refusal
from .policy.schema import encode
from .policy.settings import Settings

_PATIENCE_SECONDS = 60.0


class WardenDown(Refusal):
    """There was no answer. The warden may still have acted on the request."""


def ask_warden(settings: Settings, verb: str, patience: float = _PATIENCE_SECONDS, /, **arguments: object) -> Any:
    """Return the handler's answer, or refuse with its words."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(settings.counters_path.with_name(paths.warden_socket("").name)))
            connection.settimeout(patience)
            connection.sendall(encode({"verb": verb, "arguments": arguments}) + b"\n")
            with connection.makefile("rb") as stream:
                reply = json.loads(stream.readline())
    except (OSError, ValueError):
        raise WardenDown(
            "this request needs the host's warden, which does not answer. Running containers are not affected. "
            "Try again, or ask the operator to look at `systemctl status gpugate-warden`.",
            HTTPStatus.SERVICE_UNAVAILABLE.value,
        ) from None
    if "refusal" in reply:
        raise Refusal(reply["refusal"])
    return reply["answer"]
