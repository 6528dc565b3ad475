"""Which containers of the machine's own Docker have their cards by NVIDIA's legacy hook, behind systemd's back."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from .. import systemd, unit_names
from .api import ask

_MACHINE_ENGINE = Path("/run/docker.sock")
_CONTROL_NODES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")


def uses_legacy_hook(container: Mapping[str, Any]) -> bool:
    """Judge a container by what `docker inspect` says of it."""
    host_config = container.get("HostConfig") or {}
    if host_config.get("Privileged"):
        return False
    if any(request.get("Driver") != "cdi" for request in host_config.get("DeviceRequests") or []):
        return True
    variables = dict(entry.partition("=")[::2] for entry in (container.get("Config") or {}).get("Env") or [])
    wants_cards = variables.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "void", "none")
    return wants_cards and "nvidia" in (host_config.get("Runtime") or "")


def is_known_to_systemd(container: Mapping[str, Any], allowed: Collection[str], control_nodes: Collection[str]) -> bool:
    """Tell whether the cards came by CDI after all, as those of `--gpus` do from Docker 29.2 where a spec names them.

    `docker inspect` does not show that, but the scope then allows a control node that the container never asked for.
    """
    host_config = container.get("HostConfig") or {}
    by_hand = (device.get("PathOnHost", "") for device in host_config.get("Devices") or [])
    has_other_source = (
        any(path in ("/dev", *_CONTROL_NODES) for path in map(os.path.realpath, by_hand))
        or bool(host_config.get("DeviceCgroupRules"))
        or any(request.get("Driver") == "cdi" for request in host_config.get("DeviceRequests") or [])
    )
    return not has_other_source and any(rule.partition(" ")[0] in control_nodes for rule in allowed)


def endangered_containers() -> list[str]:
    # Asking a stopped engine would start it through its socket.
    if not (systemd.running_units("docker.service") and _MACHINE_ENGINE.exists()):
        return []
    running = ask(_MACHINE_ENGINE, "GET", "/containers/json")
    if not running or ask(_MACHINE_ENGINE, "GET", "/info").get("CgroupDriver") != "systemd":
        return []
    details = (ask(_MACHINE_ENGINE, "GET", f"/containers/{container['Id']}/json") for container in running)
    suspects = {unit_names.scope(container["Id"]): container for container in details if uses_legacy_hook(container)}
    scopes, numbers = systemd.show(list(suspects), "DeviceAllow"), _control_node_numbers()
    return sorted(
        container["Name"].lstrip("/")
        for scope, container in suspects.items()
        if not is_known_to_systemd(container, scopes.get(scope, {}).get("DeviceAllow", ()), numbers)
    )


def _control_node_numbers() -> set[str]:
    numbers = (os.stat(node).st_rdev for node in _CONTROL_NODES if os.path.exists(node))
    return {f"/dev/char/{os.major(number)}:{os.minor(number)}" for number in numbers}
