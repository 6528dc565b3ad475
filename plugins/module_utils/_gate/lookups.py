"""What the rules ask of the host about a new container, and what the warden must provide before one starts."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from .._common.errors import GpugateError
from .._common.inventory_file import read_inventory
from .._common.port_ranges import Range
from .cuda import find_image
from .policy.draft import Lookups
from .policy.host_binds import relay_uids_of
from .policy.ports import needs_shared_ports
from .policy.refusal import Refusal
from .policy.settings import Settings
from .relay.engine import Engine
from .warden import WardenDown, ask_warden


def lookups(settings: Settings, engine: Engine) -> Lookups:
    def exposed_ports(reference: str) -> list[str]:
        # For a missing image the engine's 404 has the client pull it, and ask again.
        image = find_image(reference, settings, engine) or {}
        return list((image.get("Config") or {}).get("ExposedPorts") or ())

    return Lookups(partial(_gpus, settings), exposed_ports, partial(_choose_ports, settings), os.path.exists)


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


def _gpus(settings: Settings) -> list[dict[str, Any]]:
    with contextlib.suppress(GpugateError):
        return list((read_inventory(settings.inventory_path) or {}).get("gpus", ()))
    return []


def _choose_ports(settings: Settings, limits: list[Range], named: list[int]) -> list[str] | None:
    with contextlib.suppress(WardenDown):
        return list(ask_warden(settings, "choose_ports", limits=limits, named=named))
    return None
