"""What an engine has stored about its containers, volumes and images. Files answer even when it hangs."""

from __future__ import annotations

import json
import os
import re
import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..._base.errors import GpugateError
from ..._base.files import to_json, write_atomically
from ..._base.wishes import BY_LABEL, OWNER_LABEL

DEFAULT_STOP_SECONDS = 10

CLASSIC, CONTAINERD = "classic", "containerd"
# In daemon.json, it chooses the second.
STORE_FEATURE = "containerd-snapshotter"
# The classic store keeps manifests in containerd too, so only unpacked layers tell of the other.
_IMAGES = {
    CLASSIC: "image/*/imagedb/content/sha256/*",
    CONTAINERD: "containerd/daemon/io.containerd.snapshotter.v1.*/snapshots/*",
}


@dataclass(frozen=True)
class StoredContainer:
    id: str
    name: str
    cdi_names: tuple[str, ...]
    has_restart_policy: bool
    pid: int
    stop_signal: int
    created: str = ""
    has_run: bool = False
    is_running: bool = False
    # Why its last start failed.
    error: str = ""
    # Negative for no limit.
    stop_seconds: int = DEFAULT_STOP_SECONDS
    shares_ipc: bool = False
    ports: tuple[tuple[int, str], ...] = ()
    # The sources of its plain binds. Members' folders are volumes.
    binds: tuple[str, ...] = ()
    owner: str | None = None
    # Who made it for its owner. Only in a repo with `acts_for_others` is this the gate's word.
    made_by: str | None = None
    # Empty where its files cannot be read.
    started_at: str = ""
    # Whether its restart policy wants it to run, once it has ended.
    is_to_restart: bool = False
    # Each volume that it may write, with the folder in it that is bound.
    written_volumes: tuple[tuple[str, str], ...] = ()


def containers_folder(engine_data: Path) -> Path:
    """It has a folder for each container, named by its id, in which the engine writes at each change of state."""
    return engine_data / "containers"


def volumes_folder(engine_data: Path) -> Path:
    """It has a folder for each volume, under the volume's name."""
    return engine_data / "volumes"


def layer_folders(engine_data: Path) -> list[Path]:
    """Return those that hold the layers of images and containers, in either store."""
    patterns = ("overlay2", "containerd/daemon/io.containerd.snapshotter.v1.overlayfs")
    return [engine_data / each for each in patterns if (engine_data / each).is_dir()]


def stores_that_need_root(engine_data: Path) -> list[str]:
    return [driver for driver in ("btrfs", "zfs") if any(engine_data.glob(f"image/{driver}/layerdb/sha256/*"))]


def read_container(engine_data: Path, container_id: str) -> StoredContainer:
    folder = containers_folder(engine_data) / container_id
    config, host_config = _load(folder / "config.v2.json"), _load(folder / "hostconfig.json")
    state = config.get("State") or {}
    requests = host_config.get("DeviceRequests") or []
    stop_seconds = (config.get("Config") or {}).get("StopTimeout")
    return StoredContainer(
        id=container_id,
        name=str(config.get("Name") or container_id[:12]).lstrip("/"),
        cdi_names=tuple(name for request in requests for name in request.get("DeviceIDs") or []),
        has_restart_policy=(host_config.get("RestartPolicy") or {}).get("Name") not in (None, "", "no"),
        pid=state.get("Pid") or 0,
        stop_signal=_signal_number((config.get("Config") or {}).get("StopSignal") or ""),
        created=str(config.get("Created") or ""),
        has_run=bool(config.get("HasBeenStartedBefore")),
        is_running=bool(state.get("Running")),
        error=str(state.get("Error") or ""),
        stop_seconds=stop_seconds if isinstance(stop_seconds, int) else DEFAULT_STOP_SECONDS,
        shares_ipc=host_config.get("IpcMode") == "host",
        owner=((config.get("Config") or {}).get("Labels") or {}).get(OWNER_LABEL),
        made_by=((config.get("Config") or {}).get("Labels") or {}).get(BY_LABEL),
        ports=named_ports(host_config),
        binds=tuple(mount.get("Source", "") for mount in host_config.get("Mounts") or [] if mount["Type"] == "bind"),
        started_at=str(state.get("StartedAt") or ""),
        is_to_restart=_is_to_restart(host_config.get("RestartPolicy") or {}, config),
        written_volumes=tuple(
            (mount.get("Name", ""), ((mount.get("Spec") or {}).get("VolumeOptions") or {}).get("Subpath", ""))
            for mount in (config.get("MountPoints") or {}).values()
            if mount.get("RW")
        ),
    )


def named_ports(host_config: dict[str, Any]) -> tuple[tuple[int, str], ...]:
    """Return each host port with its protocol. A range, of which the engine picks one, is not among them."""
    return tuple(
        (int(binding["HostPort"]), exposed.partition("/")[2] or "tcp")
        for exposed, bindings in (host_config.get("PortBindings") or {}).items()
        for binding in bindings or ()
        if binding.get("HostPort", "").isdecimal()
    )


def _is_to_restart(policy: Mapping[str, Any], config: Mapping[str, Any]) -> bool:
    if config.get("HasBeenManuallyStopped"):
        return False
    if policy.get("Name") != "on-failure":
        return policy.get("Name") in ("always", "unless-stopped")
    most = policy.get("MaximumRetryCount")
    return bool((config.get("State") or {}).get("ExitCode")) and (not most or (config.get("RestartCount") or 0) < most)


def read_containers(engine_data: Path) -> list[StoredContainer]:
    return [read_container(engine_data, folder.name) for folder in sorted(containers_folder(engine_data).glob("*"))]


def has_services(engine_data: Path) -> bool:
    return any(container.has_restart_policy for container in read_containers(engine_data))


def _signal_number(spelling: str) -> int:
    """Read a signal as Docker takes it: 3, QUIT, SIGQUIT or SIGRTMIN+3. Anything else is SIGTERM."""
    found = re.fullmatch(r"(?:(?:SIG)?([A-Z][A-Z0-9]*))?([+-]?[0-9]+)?", spelling.upper())
    base = getattr(signal, f"SIG{found[1]}", 0) if found else 0
    number = base + int(found[2] or 0) if found else 0
    return number if 0 < number <= signal.SIGRTMAX else signal.SIGTERM


def _load(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


class BindVolume(NamedTuple):
    name: str
    source: str
    is_read_only: bool


def bind_volumes(engine_data: Path, prefix: str) -> Iterator[BindVolume]:
    """Yield those volumes that lead to a folder of the host, and whose names start so."""
    for folder in sorted(volumes_folder(engine_data).glob(f"{prefix}*")):
        options = _load(folder / "opts.json")
        if isinstance(source := options.get("MountDevice"), str):
            yield BindVolume(folder.name, source, "ro" in str(options.get("MountOpts")).split(","))


def repoint_volume(engine_data: Path, name: str, source: str) -> None:
    """An engine reads this only as it starts."""
    file = volumes_folder(engine_data) / name / "opts.json"
    owner = file.lstat()
    if os.path.realpath(file) != os.path.join(os.path.realpath(volumes_folder(engine_data)), name, file.name):
        raise GpugateError(f"{file} leads through a symlink, which no engine makes. Remove that volume's folder.")
    write_atomically(file, to_json({**json.loads(file.read_bytes()), "MountDevice": source}))
    os.chown(file, owner.st_uid, owner.st_gid)


def store_in_use(engine_data: Path) -> str | None:
    """Where both have data, the store of a running job wins, then that of the container that was made last."""
    if containers := read_containers(engine_data):
        foremost = max(containers, key=lambda container: (container.is_running, container.created))
        return CLASSIC if any(engine_data.glob(f"image/*/layerdb/mounts/{foremost.id}")) else CONTAINERD
    with_images = [store for store, pattern in _IMAGES.items() if any(engine_data.glob(pattern))]
    return with_images[0] if len(with_images) == 1 else None
