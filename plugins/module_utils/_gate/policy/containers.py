"""The verdict on a container, when it is created and each time that it starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Callable

from ..._grants.admission import Admission
from .calls import Call, judge_body
from .devices import cdi_request, cdi_spelling, requested_devices, require_grants
from .mounts import Bind, ReadFacts, ReadLink, plan_mounts
from .ports import confine_ports
from .refusal import Faults, HardwareRefusal, Refusal, Refusals
from .settings import Settings

# Below API 1.45 the engine refuses volume sub-paths.
_SUBPATH_API_MINOR = 45


@dataclass(frozen=True)
class Creation:
    call: Call
    document: dict[str, Any]
    devices: list[str]
    binds: list[Bind]
    warnings: Sequence[str] = ()


def judge_creation(
    call: Call,
    body: bytes,
    settings: Settings,
    admission: Callable[[], Admission],
    read_link: ReadLink,
    read_facts: ReadFacts = dict,
) -> Creation:
    """Refuse with every fault of the request. `admission` is called only if the container asks for hardware."""
    faults = Faults()
    try:
        document = judge_body(call.route, body)
    except Refusals as refusals:
        document = faults.add(refusals)
    requested = document.get("HostConfig", {})
    host_config = {key: value for key, value in requested.items() if key not in ("Devices", "DeviceRequests")}

    devices, warnings = requested_devices(requested, faults), []
    if devices:
        with faults.noting():
            granted = admission()
            require_grants(devices, granted)
            warnings += [granted.notices[device] for device in devices if device in granted.notices]
        host_config["DeviceRequests"] = [cdi_request(devices)]
    if "PortBindings" in requested:
        with faults.noting():
            host_config["PortBindings"] = confine_ports(requested["PortBindings"], settings)
    with faults.noting():
        plan = plan_mounts(requested, settings, read_link, read_facts)
    if faults.found:
        raise Refusals([_with_spelling(fault, admission) for fault in faults.found])

    if plan.binds:
        host_config.update(Binds=plan.volume_specs, Mounts=plan.mounts)
        if call.api_minor is not None and call.api_minor < _SUBPATH_API_MINOR:
            call = call._replace(api_minor=_SUBPATH_API_MINOR)
    return Creation(call, {**document, "HostConfig": host_config}, devices, plan.binds, warnings)


def _with_spelling(fault: Refusal, admission: Callable[[], Admission]) -> Refusal:
    return Refusal(f"{fault} {cdi_spelling(admission())}") if isinstance(fault, HardwareRefusal) else fault


def stored_devices(container: dict[str, Any]) -> list[str]:
    """Return the device names of a container that the engine has described."""
    requests = container["HostConfig"].get("DeviceRequests") or ()
    return [name for request in requests for name in request.get("DeviceIDs") or ()]
