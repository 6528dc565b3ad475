"""What an engine has stored about its containers. Files answer even when the engine hangs or is stopped."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class StoredContainer:
    id: str
    name: str
    cdi_names: tuple[str, ...]
    has_restart_policy: bool


def read_container(engine_data: Path, container_id: str) -> StoredContainer:
    folder = engine_data / "containers" / container_id
    host_config = _load(folder / "hostconfig.json")
    requests = host_config.get("DeviceRequests") or []
    return StoredContainer(
        id=container_id,
        name=str(_load(folder / "config.v2.json").get("Name") or container_id[:12]).lstrip("/"),
        cdi_names=tuple(name for request in requests for name in request.get("DeviceIDs") or []),
        has_restart_policy=(host_config.get("RestartPolicy") or {}).get("Name") not in (None, "", "no"),
    )


def read_containers(engine_data: Path) -> list[StoredContainer]:
    return [read_container(engine_data, folder.name) for folder in sorted(engine_data.glob("containers/*"))]


def _load(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}
