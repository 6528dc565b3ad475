"""Responses as the client expects them, with the gate's rewriting of binds and addresses undone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._access.admission import Admission
from ..._base.cdi_names import NVIDIA_KIND
from .containers import without_marked_mounts
from .folders import is_reserved
from .mounts import clean_path, join_source
from .pool import without_own_name
from .ports import HOST_LOOPBACK
from .settings import Settings


def container_as_requested(container: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Edit the engine's description of a container, for `docker inspect`, `docker port` and the tools behind them."""
    host_config = container["HostConfig"]
    sources = {}
    for mount in host_config.get("Mounts") or ():
        if mount["Type"] == "volume" and is_reserved(mount.get("Source", "")):
            options = mount.pop("VolumeOptions")
            root = options["DriverConfig"]["Options"]["device"]
            root = settings.workspace if root in settings.former_workspaces else root
            source = join_source(root, options.get("Subpath", ""))
            mount.update(Type="bind", Source=source)
            sources[clean_path(mount["Target"])] = source
    for point in container.get("Mounts") or ():
        if point["Destination"] in sources:
            del point["Name"], point["Driver"]
            mode = "" if point["RW"] else "ro"
            point.update(Type="bind", Source=sources[point["Destination"]], Mode=mode, Propagation="rprivate")

    for ports in (host_config.get("PortBindings"), container["NetworkSettings"].get("Ports")):
        for bindings in (ports or {}).values():
            for binding in bindings or ():
                if binding["HostIp"] == settings.loopback_address:
                    binding["HostIp"] = HOST_LOOPBACK
    return without_own_name(without_marked_mounts(container))


def without_reserved_volumes(listing: dict[str, Any]) -> dict[str, Any]:
    return {**listing, "Volumes": [volume for volume in listing["Volumes"] or () if not is_reserved(volume["Name"])]}


def with_warnings(created: dict[str, Any], warnings: Sequence[str]) -> dict[str, Any]:
    # The only ports that the gate leaves to a container on the host's network are shared ones, and those do answer.
    engines = [each for each in created.get("Warnings") or () if not each.startswith("Published ports are discarded")]
    return {**created, "Warnings": [*engines, *(f"gpugate: {each}" for each in warnings)]}


def engine_as_granted(info: dict[str, Any], admission: Admission, settings: Settings) -> dict[str, Any]:
    """Edit `docker info`. Dev containers and Ray ask for a card only where they find NVIDIA's runtime in it."""
    if info.get("DiscoveredDevices"):
        info["DiscoveredDevices"] = [each for each in info["DiscoveredDevices"] if each["ID"] in admission.granted]
    is_granted = any(name.startswith(f"{NVIDIA_KIND}=") for name in admission.granted)
    if settings.translates and (is_granted or admission.pool.most(admission.repo, NVIDIA_KIND)):
        info["Runtimes"] = {**(info.get("Runtimes") or {}), "nvidia": {"path": "nvidia-container-runtime"}}
    return info
