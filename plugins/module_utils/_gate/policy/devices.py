"""Devices: only granted CDI names, asked for in one way."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..._cdi.names import is_valid_name
from ..._grants.admission import Admission
from .refusal import Faults, HardwareRefusal, Refusal, Refusals, quoted


def requested_devices(host_config: dict[str, Any], faults: Faults) -> list[str]:
    """Return the CDI names that a HostConfig asks for, and refuse every other way to ask for a device."""
    names: list[str] = []
    for request in host_config.get("DeviceRequests", ()):
        with faults.noting():
            names += _names_in_request(request)
    for mapping in host_config.get("Devices", ()):
        with faults.noting():
            names.append(_name_in_mapping(mapping))
    return list(dict.fromkeys(names))


def require_grants(names: Iterable[str], admission: Admission) -> None:
    if refusals := [Refusal(reason) for name in names if (reason := admission.refusal(name)) is not None]:
        raise Refusals(refusals)


def cdi_request(names: list[str]) -> dict[str, Any]:
    return {"Driver": "cdi", "DeviceIDs": names}


def cdi_spelling(admission: Admission) -> str:
    """Say how this repo should ask for a device."""
    granted = sorted(admission.granted)
    example = granted[0] if granted else "nvidia.com/gpu=0"
    holdings = f"is granted {', '.join(granted)}" if granted else "has no grants yet: ask the operator for one"
    return (
        f"Ask for a device by its CDI name: `docker run --device {example}`, or `devices: [{example}]` in Compose. "
        f"Repo {admission.repo} {holdings}."
    )


def _names_in_request(request: dict[str, Any]) -> list[str]:
    # Compose and --gpus always send a list of capabilities, if only [[]]. --device never does.
    if request.get("Driver") != "cdi" or request.get("Count") or request.get("Capabilities") or request.get("Options"):
        raise HardwareRefusal(
            "--gpus, Compose `gpus:` and `deploy.resources.reservations.devices` are refused: "
            "they let the engine choose the device."
        )
    names: list[str] = request.get("DeviceIDs", [])
    for name in names:
        if not is_valid_name(name):
            raise HardwareRefusal(f"the device {quoted(name)} is refused: it is not a CDI name.")
    return names


def _name_in_mapping(mapping: dict[str, Any]) -> str:
    """Compose before 2.30 and the Python SDK send a CDI name as a path, split at any colon (a MIG name has one)."""
    on_host, in_container = mapping.get("PathOnHost", ""), mapping.get("PathInContainer", "")
    name: str = on_host if in_container in ("", on_host) else f"{on_host}:{in_container}"
    if is_valid_name(name):
        return name
    if is_valid_name(on_host):
        raise HardwareRefusal(f"the device {quoted(name)} is refused: a CDI device takes no path in the container.")
    raise HardwareRefusal(f"the raw device {quoted(on_host)} is refused: grants name devices, not their nodes.")
