"""Published ports: only those that the host forwards into the repo's network namespace."""

from __future__ import annotations

import re
from typing import Any

from .refusal import Faults, Refusal, quoted
from .settings import Settings

HOST_LOOPBACK = "127.0.0.1"
_EVERY_ADDRESS = "0.0.0.0"
_PORT_OR_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")


def confine_ports(port_bindings: dict[str, Any], settings: Settings) -> dict[str, list[dict[str, str]]]:
    faults = Faults()
    # To engines before 29, a port with no bindings means one binding with every default.
    confined = {port: [{**binding} for binding in bindings or [{}]] for port, bindings in port_bindings.items()}
    for binding in (binding for bindings in confined.values() for binding in bindings):
        with faults.noting():
            binding["HostIp"] = _address(binding.get("HostIp", ""), settings)
        with faults.noting():
            binding["HostPort"] = _port(binding.get("HostPort", ""), settings)
    faults.raise_all()
    return confined


def _address(requested: str, settings: Settings) -> str:
    if requested in ("", _EVERY_ADDRESS):
        return _EVERY_ADDRESS
    if requested in (HOST_LOOPBACK, settings.loopback_address):
        return settings.loopback_address
    raise Refusal(
        f"publishing on the address {quoted(requested)} is refused. Leave the address out to answer on every IPv4 "
        f"address of the host, or use {HOST_LOOPBACK}."
    )


def _port(requested: str, settings: Settings) -> str:
    if settings.ports is None:
        raise Refusal(
            f"publishing a port is refused: repo {settings.repo} has no port range. Ask the operator to set `ports`."
        )
    low, high = settings.ports
    if requested in ("", "0"):
        # Given a range, the engine picks a free port in it.
        return f"{low}-{high}"
    match = _PORT_OR_RANGE.fullmatch(requested)
    if not match or not low <= int(match[1]) <= int(match[2] or match[1]) <= high:
        raise Refusal(
            f"the host port {quoted(requested)} is refused: repo {settings.repo} may publish {low}-{high}. "
            "Use one of those, or leave the host port out to be given one."
        )
    return requested
