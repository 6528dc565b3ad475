"""What it takes to mark a new container: the caller's name, and the volumes that it would bring into being."""

from __future__ import annotations

import contextlib
import json
import pwd
from typing import Any

from .._common import paths
from .policy.document import encode
from .policy.owners import marked, marked_container, named_volumes
from .policy.settings import Settings
from .relay.engine import Engine, message_head


def account_name(uid: int, settings: Settings) -> str:
    """The sandbox reaches no directory service, so the names that site.yml recorded come first."""
    with contextlib.suppress(OSError, KeyError, ValueError, StopIteration):
        members = json.loads((paths.repo_config_dir(settings.repo) / "members.json").read_bytes())["uids"]
        return str(next(name for name, number in members.items() if number == uid))
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)


def mark_new_container(
    document: dict[str, Any], image: dict[str, Any] | None, account: str, settings: Settings, engine: Engine
) -> dict[str, Any]:
    address = settings.engine_socket
    donors = document["HostConfig"].get("VolumesFrom")
    inherited = [
        mount["Destination"]
        for donor in (donors if isinstance(donors, list) else ())
        if isinstance(donor, str)
        for mount in (engine.look_up(address, f"/containers/{donor.partition(':')[0]}/json")[1] or {}).get("Mounts")
        or ()
    ]
    volumes = ((image or {}).get("Config") or {}).get("Volumes") or ()
    document = marked_container(document, account, volumes, inherited)
    # With no image the engine makes nothing. A volume that exists keeps its labels, and so its owner.
    for name in named_volumes(document) if image else ():
        body = encode(marked({"Name": name}, account))
        headers = [(b"host", b"docker"), (b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        engine.fetch(address, message_head(b"POST /volumes/create HTTP/1.1", headers) + body)
    return document
