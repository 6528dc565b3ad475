"""What a request is about to do to containers and volumes, for the record of who did what."""

from __future__ import annotations

from typing import Any

from .calls import Call

# What the engine reads as false.
_FALSE = ("", "0", "no", "false", "none")


def container_actions(call: Call, container: dict[str, Any]) -> list[dict[str, Any]]:
    """`container` is the engine's description. What the engine will refuse, or find nothing to do for, is left out."""
    action = "remove" if call.route.method == "DELETE" else call.route.path.rpartition("/")[2]
    is_running = bool((container.get("State") or {}).get("Running"))
    # Of a parameter that is repeated, the engine reads the first.
    flags = {key for key, value in dict(reversed(call.query)).items() if value.strip().lower() not in _FALSE}
    takes_effect = {
        "start": not is_running,
        "restart": True,
        "stop": is_running,
        "kill": is_running,
        "remove": "link" not in flags and ("force" in flags or not is_running),
    }
    if not takes_effect[action]:
        return []
    subject = {"action": action, "kind": "container", "id": container["Id"], "name": container.get("Name", "")[1:]}
    if action in ("start", "restart"):
        return [{**subject, "auto_remove": bool(container["HostConfig"].get("AutoRemove"))}]
    mounts = container.get("Mounts") or () if action == "remove" and "v" in flags else ()
    # The engine takes only the anonymous ones along, whose names are as long as an ID.
    return [subject, *(volume_removal(mount["Name"]) for mount in mounts if len(mount.get("Name", "")) == 64)]


def volume_removal(name: str) -> dict[str, Any]:
    return {"action": "remove", "kind": "volume", "id": name, "name": name}


def pruning(call: Call) -> dict[str, Any]:
    return {"action": "prune", "kind": "volume" if call.route.path.startswith("/volumes") else "container"}
