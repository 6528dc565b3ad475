"""What the rules ask of the engine, the host and the warden about a container, its image and its caller."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from .._access.members import members_file, read_members
from .._base.errors import GpugateError
from .._base.ports import Range
from .._cards.record import read_inventory
from .._images.container_check import check_container
from .policy.calls import Call
from .policy.containers import Creation, marked, marked_container, named_volumes
from .policy.draft import Lookups
from .policy.host_binds import confine_neighbours, relay_uids_of, require_entry
from .policy.ports import needs_shared_ports
from .policy.refusal import Refusal, quoted
from .policy.routes import Route, Step
from .policy.schema import encode
from .policy.settings import Settings
from .relay.engine import Engine, Reply, message_head
from .warden import WardenDown, ask_warden

_NVIDIA = "nvidia.com/"
_IMAGE_REFERENCE = re.compile(r"[\w.:@/\[\]-]+", re.ASCII)


def find_image(reference: str, settings: Settings, engine: Engine) -> dict[str, Any] | None:
    is_plain = _IMAGE_REFERENCE.fullmatch(reference)
    return engine.look_up(settings.engine_socket, f"/images/{reference}/json")[1] if is_plain else None


def cuda_warning(creation: Creation, image: dict[str, Any] | None, settings: Settings, engine: Engine) -> str | None:
    """Return a warning, or refuse. Whatever cannot be looked up passes: the engine reports a missing image itself."""
    names = {name for name in creation.devices if name.startswith(_NVIDIA)}
    reference = creation.document.get("Image", "")
    if not names or settings.cuda_check == "off":
        return None
    try:
        inventory = read_inventory(Path(settings.inventory_path))
    except GpugateError as error:
        return f"this image was not checked against the driver. {error}"
    if inventory is None or image is None:
        return None
    newest_first = engine.look_up(settings.engine_socket, f"/images/{image['Id']}/history")[1] or []
    config = image.get("Config") or {}
    finding = check_container(
        image_env=config.get("Env") or [],
        image_labels=config.get("Labels") or {},
        history=[step.get("CreatedBy", "") for step in reversed(newest_first)],
        container_env=creation.document.get("Env", []),
        gpus=[gpu for gpu in inventory["gpus"] if names.intersection(gpu["cdi_names"])],
        platform=inventory["platform"],
        machine=os.uname().machine,
        architecture=image.get("Architecture") or "",
        sizes=[step.get("Size") or 0 for step in reversed(newest_first)],
    )
    if finding is None:
        return None
    if finding.incompatible and settings.cuda_check == "refuse":
        raise Refusal(
            f"the image {quoted(reference)} is refused: {finding.message} "
            "To run it anyway, add -e NVIDIA_DISABLE_REQUIRE=1."
        )
    return finding.message


_WAYS_IN = (Step.ENTER_CONTAINER, Step.START_EXEC, Step.START_CONTAINER, Step.COPY_FILES)


@dataclass(frozen=True)
class HomeGuard:
    engine: Engine
    settings: Settings
    uid: int

    def clear_entry(self, call: Call) -> Call | Reply:
        """Return the call, by the ID of what was judged, or the engine's own word that there is no such thing."""
        if call.route.step not in _WAYS_IN:
            return call
        name, is_exec = call.name, call.route.step is Step.START_EXEC
        if is_exec:
            reply, process = self.engine.look_up(self.settings.engine_socket, f"/exec/{name}/json")
            if process is None:
                return reply
            name = process["ContainerID"]
        reply, container = self._look_up(name)
        if container is None:
            return reply
        self.require_entry(container)
        return call if is_exec else call._replace(name=container["Id"])

    def require_entry(self, container: dict[str, Any]) -> None:
        require_entry(container, self.uid, self._describe)

    def clear_creation(self, creation: Creation) -> Creation:
        host_config = creation.document["HostConfig"]
        binds_home = any(bind.folder.owner is not None for bind in creation.binds)
        pinned = confine_neighbours(host_config, self.uid, binds_home, self._describe)
        return replace(creation, document={**creation.document, "HostConfig": {**host_config, **pinned}})

    def _look_up(self, name: str) -> tuple[Reply, Any]:
        return self.engine.look_up(self.settings.engine_socket, f"/containers/{name.lstrip('/')}/json")

    def _describe(self, name: str) -> Any:
        return self._look_up(name)[1]


def account_name(uid: int, settings: Settings) -> str:
    """The sandbox reaches no directory service, so the names that site.yml recorded come first."""
    with contextlib.suppress(GpugateError, StopIteration):
        members = read_members(members_file(settings.repo)).uids
        return next(name for name, number in members.items() if number == uid)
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


# For what changes past this gate. At worst, a volume goes unmarked.
_FRESH_SECONDS = 10.0
_MOST_IMAGES = 256
_PLAIN: dict[str, Any] = {"Config": {}}


def may_change_images(route: Route) -> bool:
    return route.method != "GET" and route.path.startswith(("/images", "/build", "/commit", "/grpc"))


class PlainImages:
    """All of a gate's sessions share one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._changes_under_way = 0
        self._seen_at: dict[tuple[str, str], float] = {}

    def find(self, engine: str, reference: str, look_up: Callable[[], dict[str, Any] | None]) -> dict[str, Any] | None:
        """Return enough of the image's description to tell its volumes."""
        key, now = (engine, reference), time.monotonic()
        # A change replaces the dictionary, so an answer from before it is never read.
        seen_at = {} if self._changes_under_way else self._seen_at
        if key in seen_at and now - seen_at[key] < _FRESH_SECONDS:
            return _PLAIN
        image = look_up()
        if len(seen_at) >= _MOST_IMAGES:
            seen_at.clear()
        if image and not (image.get("Config") or {}).get("Volumes"):
            seen_at[key] = now
        return image

    def begin_change(self) -> Callable[[], None]:
        """Return what to call when it has ended."""
        self._count(1)
        return lambda: self._count(-1)

    def _count(self, step: int) -> None:
        with self._lock:
            self._changes_under_way += step
            self._seen_at = {}


PLAIN_IMAGES = PlainImages()


def lookups(settings: Settings, engine: Engine) -> Lookups:
    def exposed_ports(reference: str) -> list[str]:
        # For a missing image the engine's 404 has the client pull it, and ask again.
        image = find_image(reference, settings, engine) or {}
        return list((image.get("Config") or {}).get("ExposedPorts") or ())

    return Lookups(partial(_gpus, settings), exposed_ports, partial(_choose_ports, settings), os.path.exists)


def open_relays(mounts: list[dict[str, Any]] | None, settings: Settings) -> None:
    for uid in relay_uids_of(mounts):
        # A socket that is there needs no warden, and the engine says so if it is not.
        with contextlib.suppress(WardenDown):
            ask_warden(settings, "open_relay", uid=uid)


def claim_ports(container: dict[str, Any], settings: Settings) -> Callable[[], None] | None:
    """Return what to call once the engine has answered the start."""
    if not needs_shared_ports(container["HostConfig"], settings):
        return None
    ask_warden(settings, "claim_ports", container=container["Id"])

    def end_start() -> None:
        with contextlib.suppress(Refusal):
            ask_warden(settings, "end_start", container=container["Id"])

    return end_start


def _gpus(settings: Settings) -> list[dict[str, Any]]:
    with contextlib.suppress(GpugateError):
        return list((read_inventory(Path(settings.inventory_path)) or {}).get("gpus", ()))
    return []


def _choose_ports(settings: Settings, limits: list[Range], named: list[int]) -> list[str] | None:
    with contextlib.suppress(WardenDown):
        return list(ask_warden(settings, "choose_ports", limits=limits, named=named))
    return None
