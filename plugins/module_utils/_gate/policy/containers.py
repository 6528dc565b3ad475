"""The verdict on a container, when it is created and each time that it starts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Callable

from ..._grants.admission import Admission
from .calls import Call, judge_body
from .devices import cdi_request, judge_devices, require_grants, with_spelling
from .draft import Draft, Lookups
from .holdings import Holdings
from .host_binds import take_host_binds
from .mounts import Bind, ReadFacts, ReadLink, plan_mounts
from .ports import confine_ports, fill_ports
from .refusal import Faults, Refusals
from .settings import Settings
from .stock import judge_network, judge_security_options

# Below API 1.45 the engine refuses volume sub-paths.
_SUBPATH_API_MINOR = 45
_NOTHING_KNOWN = Lookups()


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
    uid: int | None = None,
    lookups: Lookups = _NOTHING_KNOWN,
) -> Creation:
    """Refuse with every fault of the request. `admission` is called only if the container asks for hardware."""
    faults = Faults()
    try:
        document = judge_body(call.route, body)
    except Refusals as refusals:
        document = faults.add(refusals)
    draft, granted = Draft(document, settings, faults), cache(admission)
    holdings, host_config = cache(lambda: Holdings(granted(), lookups.gpus())), draft.host_config

    devices = judge_devices(draft, holdings)
    if devices:
        with faults.noting():
            require_grants(devices, granted())
        draft.warnings += [granted().notices[device] for device in devices if device in granted().notices]
        host_config["DeviceRequests"] = [cdi_request(devices)]
    judge_network(draft)
    judge_security_options(draft)
    openings = confine_ports(draft, lookups)
    host_mounts = take_host_binds(draft, uid, lookups.exists)
    with faults.noting():
        plan = plan_mounts(host_config, settings, read_link, read_facts, uid)
    if faults.found:
        raise Refusals([with_spelling(fault, holdings) for fault in faults.found])

    if openings:
        fill_ports(openings, draft, lookups)
    if plan.binds:
        host_config.update(Binds=plan.volume_specs, Mounts=plan.mounts)
        if plan.groups:
            host_config["GroupAdd"] = list(dict.fromkeys([*host_config.get("GroupAdd", ()), *plan.groups]))
        if call.api_minor is not None and call.api_minor < _SUBPATH_API_MINOR:
            call = call._replace(api_minor=_SUBPATH_API_MINOR)
    if host_mounts:
        host_config["Mounts"] = [*host_config.get("Mounts", ()), *host_mounts]
    return Creation(call, document, devices, plan.binds, draft.warnings)


def stored_devices(container: dict[str, Any]) -> list[str]:
    """Return the device names of a container that the engine has described."""
    requests = container["HostConfig"].get("DeviceRequests") or ()
    return [name for request in requests for name in request.get("DeviceIDs") or ()]
