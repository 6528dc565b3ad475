"""The verdict on a container, when it is created and each time that it starts, and the mark of who made it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Callable

from ..._access.admission import Admission
from ..._base.wishes import OWNER_LABEL
from .calls import Call, judge_body
from .devices import Holdings, cdi_request, judge_devices, require_grants, with_spelling
from .draft import Draft, Lookups, allow_locking, judge_network, judge_privilege, judge_security_options
from .folders import is_reserved
from .host_binds import take_host_binds
from .mounts import Bind, ReadFacts, ReadLink, clean_path, plan_mounts
from .ports import confine_ports, fill_ports
from .refusal import Faults, Refusal, Refusals
from .settings import Settings

# Below API 1.45 the engine refuses volume sub-paths.
_SUBPATH_API_MINOR = 45
_NOTHING_KNOWN = Lookups()


def marked(document: dict[str, Any], account: str) -> dict[str, Any]:
    """It is no error to bring one, since tools copy all labels when they make a container anew."""
    labels = document.get("Labels") or {}
    if not isinstance(labels, dict):
        raise Refusal("Labels has the wrong type. Send an object.", 400)
    return {**document, "Labels": {**labels, OWNER_LABEL: account}}


def marked_container(
    document: dict[str, Any], account: str, image_volumes: Iterable[str] = (), inherited: Iterable[str] = ()
) -> dict[str, Any]:
    """Mark a container and its volumes. `inherited` are the places of the mounts that it takes from other containers.

    The engine gives no labels to a volume that it makes unasked, so each is asked for here, as a mount with no source.
    """
    host_config = dict(document["HostConfig"])
    binds, mounts = host_config.get("Binds") or [], host_config.get("Mounts") or []
    own_volumes = document.get("Volumes") or {}
    if not isinstance(own_volumes, dict):
        raise Refusal("Volumes has the wrong type. Send an object.", 400)
    if bare := [spec for spec in binds if ":" not in spec and _is_mountable(spec)]:
        binds = host_config["Binds"] = [spec for spec in binds if spec not in bare]
        own_volumes = {**own_volumes, **{spec: {} for spec in bare}}
        document = {**document, "Volumes": own_volumes}
    taken = [*(spec.split(":")[1] for spec in binds if ":" in spec), *(mount.get("Target", "") for mount in mounts)]
    taken += [*host_config.get("Tmpfs", ()), *inherited]
    unasked = {clean_path(path) for path in (*own_volumes, *image_volumes) if _is_mountable(path)}
    added = [{"Type": "volume", "Target": path} for path in sorted(unasked - set(map(clean_path, taken)))]
    if mounts or added:
        host_config["Mounts"] = [_marked_mount(mount, account) for mount in (*mounts, *added)]
    return {**marked(document, account), "HostConfig": host_config}


def named_volumes(document: dict[str, Any]) -> list[str]:
    """Return those of `-v NAME:/path`, a spelling with no room for labels."""
    specs = (spec.partition(":") for spec in document["HostConfig"].get("Binds") or ())
    return sorted({name for name, has_target, _rest in specs if name and has_target and not name.startswith("/")})


def without_marked_mounts(container: dict[str, Any]) -> dict[str, Any]:
    """Show a container's mounts as they were asked for, to the tools that compare or copy them."""
    host_config, shown = container["HostConfig"], []
    unasked = set(map(clean_path, (container.get("Config") or {}).get("Volumes") or ()))
    for mount in host_config.get("Mounts") or ():
        options = mount.get("VolumeOptions") or {}
        if (options.get("Labels") or {}).pop(OWNER_LABEL, None) is not None:
            if not options["Labels"]:
                del options["Labels"]
            if not options:
                del mount["VolumeOptions"]
            if mount.keys() == {"Type", "Target"} and mount["Target"] in unasked:
                continue
        shown.append(mount)
    if shown:
        host_config["Mounts"] = shown
    else:
        host_config.pop("Mounts", None)
    return container


def _marked_mount(mount: dict[str, Any], account: str) -> dict[str, Any]:
    if mount["Type"] != "volume" or is_reserved(mount.get("Source", "")):
        return mount
    return {**mount, "VolumeOptions": marked(mount.get("VolumeOptions", {}), account)}


def _is_mountable(path: str) -> bool:
    return path.startswith("/") and clean_path(path) != "/"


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
    holdings, host_config = cache(lambda: Holdings(granted(), lookups)), draft.host_config

    judge_privilege(draft, call.parameter("name"))
    devices = judge_devices(draft, holdings)
    if devices:
        with faults.noting():
            require_grants(devices, granted())
        draft.warnings += [granted().notices[device] for device in devices if device in granted().notices]
        host_config["DeviceRequests"] = [cdi_request(devices)]
    judge_network(draft)
    judge_security_options(draft)
    allow_locking(draft, lookups.most_locked)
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
