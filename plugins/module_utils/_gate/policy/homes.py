"""A container that has a member's home is closed to the other members, wherever a request would lead inside it."""

from __future__ import annotations

from typing import Any, Callable, Optional

from .bind_roots import owner_of
from .host_binds import relay_uids_of
from .refusal import Refusal, quoted

# Gives the engine's description of a container, or None where there is none of that name.
Describe = Callable[[str], Optional[dict[str, Any]]]

_JOINS = "container:"


def require_entry(container: dict[str, Any], uid: int, describe: Describe) -> None:
    if uid != 0 and (others := _homes_within_reach(container, describe) - {uid}):
        raise Refusal(
            f"the container {quoted(container['Name'].lstrip('/'))} is closed to you: it can reach the home of uid "
            f"{min(others)}. You can read its logs, stop it and remove it. To share one, bind only the workspace."
        )


def confine_neighbours(host_config: dict[str, Any], uid: int, binds_home: bool, describe: Describe) -> dict[str, Any]:
    """Judge the containers that a new one inherits from or joins. They are forwarded by ID, since names can pass on."""

    def enter(name: str) -> dict[str, Any]:
        container = describe(name)
        if container is None:
            raise Refusal(f"there is no container {quoted(name)}. `docker ps -a` lists them.", 400)
        require_entry(container, uid, describe)
        return container

    pinned: dict[str, Any] = {}
    binds_home = binds_home or bool(relay_uids_of(host_config.get("Mounts")))
    for spec in host_config.get("VolumesFrom", ()):
        name, separator, mode = spec.partition(":")
        giver = enter(name)
        binds_home = binds_home or bool(_homes_of(giver))
        pinned.setdefault("VolumesFrom", []).append(giver["Id"] + separator + mode)
    if (mode := host_config.get("PidMode", "")).startswith(_JOINS):
        joined = enter(mode.removeprefix(_JOINS))
        if binds_home and not _homes_within_reach(joined, describe):
            raise Refusal(
                f"--pid {quoted(mode)} is refused beside your home or Docker socket: anybody in the repo can enter "
                "that container, and would reach them through /proc. Bind them in both containers, or in neither."
            )
        pinned["PidMode"] = _JOINS + joined["Id"]
    return pinned


def _homes_of(container: dict[str, Any]) -> set[int]:
    """With a member's Docker socket, a container can start another that has their home."""
    owners = (owner_of(mount.get("Name", "")) for mount in container.get("Mounts") or ())
    return {owner for owner in owners if owner is not None} | relay_uids_of(container.get("Mounts"))


def _homes_within_reach(container: dict[str, Any], describe: Describe) -> set[int]:
    """Containers that share processes see each other's files through /proc. One can join only an older one."""
    mode = container["HostConfig"].get("PidMode") or ""
    joined = describe(mode.removeprefix(_JOINS)) if mode.startswith(_JOINS) else None
    return _homes_of(container) | (_homes_within_reach(joined, describe) if joined else set())
