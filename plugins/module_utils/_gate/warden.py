"""Asking the warden for what the gate has no privilege to do. A request and its answer are one line of JSON each."""

from __future__ import annotations

import contextlib
import json
import socket
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from .._base import paths
from .._base.ports import Range
from .policy.host_binds import relay_uids_of
from .policy.ports import needs_shared_ports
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


def open_relays(mounts: list[dict[str, Any]] | None, settings: Settings) -> None:
    for uid in relay_uids_of(mounts):
        # A socket that is there needs no warden, and the engine says so if it is not.
        with contextlib.suppress(WardenDown):
            ask_warden(settings, "open_relay", uid=uid)


def claim_ports(container: dict[str, Any], settings: Settings) -> Callable[[], None] | None:
    """Return what to call once the engine has answered the start."""
    if not needs_shared_ports(container["HostConfig"], settings):
        return None
    ask_warden(settings, "claim_ports", container=container["Id"])

    def end_start() -> None:
        with contextlib.suppress(Refusal):
            ask_warden(settings, "end_start", container=container["Id"])

    return end_start


def choose_ports(settings: Settings, limits: list[Range], named: list[int]) -> list[str] | None:
    with contextlib.suppress(WardenDown):
        return list(ask_warden(settings, "choose_ports", limits=limits, named=named))
    return None
