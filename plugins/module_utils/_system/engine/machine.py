"""The machine's own Docker: where it is, and which host ports its containers keep across a boot."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..._base.errors import GpugateError
from .. import systemd
from .files import containers_folder, named_ports

# Never that of DOCKER_HOST or of a context, which may well be a repo's.
SOCKET = Path("/run/docker.sock")
_PID_FILE = Path("/run/docker.pid")
_CONFIG = Path("/etc/docker/daemon.json")
_DEFAULT_DATA = Path("/var/lib/docker")
# With userns-remap the data is one folder down, which is named after the uid and gid of a container's root.
_REMAPPED = re.compile(r"([0-9]+)\.([0-9]+)")


class Service(NamedTuple):
    """A container that the engine starts by itself."""

    name: str
    ports: tuple[tuple[int, str], ...]
    is_running: bool


def require_running() -> None:
    """A request would start a stopped engine through its socket, and with it the containers that have a policy."""
    if systemd.running_units("docker.socket", "docker.service") == {"docker.socket"} or not SOCKET.exists():
        raise GpugateError(
            f"The machine's own Docker is not running at {SOCKET}. Run `systemctl start docker`, "
            "which also starts its containers that have a restart policy."
        )


def first_ids(info: Mapping[str, Any]) -> tuple[int, int]:
    """Return the uid and gid that a container's root has on disk, from what `docker info` says."""
    is_remapped = "name=userns" in (info.get("SecurityOptions") or ())
    found = _REMAPPED.fullmatch(Path(info["DockerRootDir"]).name) if is_remapped else None
    return (int(found[1]), int(found[2])) if found else (0, 0)


def services() -> list[Service]:
    """They are read from its files, which answer while it is stopped too. Only root can read them."""
    data = _data_folder()
    folders = [data, *(each for each in data.glob("*.*") if _REMAPPED.fullmatch(each.name))]
    return sorted(service for folder in folders for service in _services_in(folder))


def _services_in(data: Path) -> Iterator[Service]:
    for folder in containers_folder(data).glob("*"):
        host_config = _document(folder / "hostconfig.json")
        policy, ports = host_config.get("RestartPolicy") or {}, _ipv4_ports(host_config)
        if ports and policy.get("Name") not in (None, "", "no"):
            config = _document(folder / "config.v2.json")
            is_running = bool((config.get("State") or {}).get("Running"))
            if is_running or _starts_at_boot(policy, config):
                yield Service(str(config.get("Name") or folder.name[:12]).lstrip("/"), ports, is_running)


def _starts_at_boot(policy: Mapping[str, Any], config: Mapping[str, Any]) -> bool:
    """`docker stop` lasts beyond a boot only with unless-stopped."""
    if not config.get("HasBeenStartedBefore"):
        return False
    if policy["Name"] == "on-failure":
        most, has_failed = policy.get("MaximumRetryCount"), bool((config.get("State") or {}).get("ExitCode"))
        return has_failed and (not most or (config.get("RestartCount") or 0) < most)
    return policy["Name"] == "always" or not config.get("HasBeenManuallyStopped")


def _ipv4_ports(host_config: Mapping[str, Any]) -> tuple[tuple[int, str], ...]:
    """Repos have no ports on IPv6, and on these two networks the engine publishes nothing."""
    if host_config.get("NetworkMode") in ("host", "none"):
        return ()
    bindings = {
        exposed: [binding for binding in own or () if ":" not in binding.get("HostIp", "")]
        for exposed, own in (host_config.get("PortBindings") or {}).items()
    }
    return tuple(sorted(set(named_ports({"PortBindings": bindings}))))


def _data_folder() -> Path:
    with contextlib.suppress(OSError, ValueError):
        command = Path(f"/proc/{int(_PID_FILE.read_text())}/cmdline").read_text()
        if option := re.search(r"\0--data-root[=\0]([^\0]+)", command):
            return Path(option[1])
    return Path(str(_document(_CONFIG).get("data-root") or _DEFAULT_DATA))


def _document(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, TypeError, ValueError):
        return dict(json.loads(path.read_bytes()))
    return {}
