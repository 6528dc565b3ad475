"""The binds that act as one member: their Docker socket, a few of the host's files, and their home.

They are forwarded as plain binds, and read-only. That is safe for these alone, since only root can change their paths.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Callable, Optional

from ..._base import paths
from .draft import OR_TRANSLATE, Draft
from .folders import owner_of
from .mounts import clean_path
from .refusal import Refusal, quoted
from .settings import Settings

# Gives the engine's description of a container, or None where there is none of that name.
Describe = Callable[[str], Optional[dict[str, Any]]]

_JOINS = "container:"
_DOCKER_SOCKETS = ("/var/run/docker.sock", "/run/docker.sock")
_FOR_ACCOUNTS = "Leave it out, since --user takes numbers, or bind a copy from the workspace."
_FOR_TIME = "Set the time zone with -e TZ=Europe/Paris, or bind a copy from the workspace."
# Each with what to do without it
_HOST_FILES = {
    "/etc/passwd": _FOR_ACCOUNTS,
    "/etc/group": _FOR_ACCOUNTS,
    "/etc/localtime": _FOR_TIME,
    "/etc/timezone": _FOR_TIME,
}


def take_host_binds(draft: Draft, uid: int | None, exists: Callable[[str], bool]) -> list[dict[str, Any]]:
    """Take these binds out of the draft, and return the mounts that stand for them."""
    host_config, mounts = draft.host_config, []

    def is_taken(source: str, target: str) -> bool:
        path = clean_path(source) if source.startswith("/") and target else ""
        if not (path in _HOST_FILES or _is_docker_socket(path, draft.settings)):
            return False
        with draft.faults.noting():
            given = _host_file(path, draft, exists) if path in _HOST_FILES else _relay(path, draft.settings, uid)
            mounts.extend([{"Type": "bind", "Source": given, "Target": target, "ReadOnly": True}] if given else [])
        return True

    if "Binds" in host_config:
        host_config["Binds"] = [spec for spec in host_config["Binds"] if not is_taken(*f"{spec}:".split(":")[:2])]
    if "Mounts" in host_config:
        host_config["Mounts"] = [
            mount
            for mount in host_config["Mounts"]
            if not (mount.get("Type") == "bind" and is_taken(mount.get("Source", ""), mount.get("Target", "")))
        ]
    return mounts


def relay_uids_of(mounts: Iterable[dict[str, Any]] | None) -> set[int]:
    return paths.relay_uids(mount.get("Source", "") for mount in mounts or () if mount.get("Type") == "bind")


def require_own_socket(container: dict[str, Any], uid: int, settings: Settings) -> None:
    """Check a stored container, whose mounts may be inherited. It gets no more rights than whoever starts it."""
    for owner in relay_uids_of(container.get("Mounts")):
        if not settings.docker_socket:
            raise Refusal(
                f"this container's Docker socket is refused: repo {settings.repo} no longer has `docker_socket`. "
                "Create the container again without it."
            )
        if uid not in (0, owner):
            raise Refusal(
                f"this container is refused to you: through its Docker socket it acts as uid {owner}. "
                "Leave it to that member to start, or create one of your own."
            )


def _is_docker_socket(path: str, settings: Settings) -> bool:
    """Tools bind the socket that they were pointed at, or the one that `docker inspect` shows in their container."""
    gate = str(paths.gate_socket(settings.repo))
    is_relay = path.startswith(f"{paths.relay_folder(settings.repo)}/") and bool(paths.relay_uids([path]))
    return is_relay or path in (*_DOCKER_SOCKETS, gate, f"/var{gate}")


def _relay(path: str, settings: Settings, uid: int | None) -> str:
    if not settings.docker_socket or uid is None:
        raise Refusal(
            f"the bind of the socket {quoted(path)} is refused. Bind from {settings.workspace} and run the Docker "
            "client on the host, or ask the operator for `docker_socket: true`, which lets containers use the "
            "repo's Docker."
        )
    return str(paths.relay_socket(settings.repo, uid))


def _host_file(path: str, draft: Draft, exists: Callable[[str], bool]) -> str | None:
    if not draft.settings.translates:
        raise Refusal(f"the bind of {quoted(path)} is refused: it is the host's. {_HOST_FILES[path]} {OR_TRANSLATE}")
    if exists(path):
        return path
    draft.warnings.append(f"The bind of {path} was dropped: this host has no such file.")
    return None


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
