"""What a new container needs from the engine and the host: its image's facts, the cards, and its volumes' marks."""

from __future__ import annotations

import contextlib
import os
import re
import resource
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from .._access.imports import imports_path, read_partial_copies
from .._base.errors import GpugateError
from .._cards.record import read_inventory
from .._images.container_check import ImageFinding, check_container
from .policy.containers import marked, marked_container, named_volumes, stored_devices
from .policy.draft import Lookups
from .policy.refusal import Refusal, quoted
from .policy.routes import Route
from .policy.schema import encode
from .policy.settings import Settings
from .relay.engine import Engine, message_head
from .warden import choose_ports

_NVIDIA = "nvidia.com/"
_IMAGE_REFERENCE = re.compile(r"[\w.:@/\[\]-]+", re.ASCII)
# For what changes past this gate. At worst, a volume goes unmarked.
_FRESH_SECONDS = 10.0
_MOST_IMAGES = 256
_MOST_LOOKED_AT = 200
_PLAIN: dict[str, Any] = {"Config": {}}


def find_image(reference: str, settings: Settings, engine: Engine) -> dict[str, Any] | None:
    is_plain = _IMAGE_REFERENCE.fullmatch(reference)
    return engine.look_up(settings.engine_socket, f"/images/{reference}/json")[1] if is_plain else None


class ImageCheck:
    """Whatever cannot be looked up passes: the engine reports a missing image itself."""

    def __init__(
        self, document: dict[str, Any], image: dict[str, Any] | None, settings: Settings, engine: Engine
    ) -> None:
        self._document, self._image, self._settings, self._engine = document, image, settings, engine

    def warning(self, names: Sequence[str]) -> str | None:
        """Return what to say about a start on these names, or refuse."""
        try:
            finding = self._finding(self._gpus(names))
        except GpugateError as error:
            return f"this image was not checked against the driver. {error}"
        if finding and finding.incompatible and self._settings.cuda_check == "refuse":
            raise Refusal(
                f"the image {quoted(self._document.get('Image', ''))} is refused: {finding.message} "
                "To run it anyway, add -e NVIDIA_DISABLE_REQUIRE=1."
            )
        return finding.message if finding else None

    def unfit(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return the compute capabilities among these names on which it cannot run, if there is a choice."""
        with contextlib.suppress(GpugateError):
            sorts = {gpu["compute_capability"]: gpu for gpu in self._gpus(names) if gpu.get("compute_capability")}
            findings = {capability: self._finding([gpu]) for capability, gpu in sorts.items() if len(sorts) > 1}
            return tuple(sorted(each for each, finding in findings.items() if finding and finding.incompatible))
        return ()

    @cached_property
    def _inventory(self) -> Mapping[str, Any]:
        return read_inventory(Path(self._settings.inventory_path)) or {"gpus": ()}

    def _gpus(self, names: Sequence[str]) -> list[dict[str, Any]]:
        checked = {name for name in names if name.startswith(_NVIDIA) and self._settings.cuda_check != "off"}
        return [gpu for gpu in self._inventory["gpus"] if checked.intersection(gpu["cdi_names"])] if checked else []

    def _finding(self, gpus: Sequence[dict[str, Any]]) -> ImageFinding | None:
        if not (gpus and (image := self._image)):
            return None
        newest_first = self._engine.look_up(self._settings.engine_socket, f"/images/{image['Id']}/history")[1] or []
        config = image.get("Config") or {}
        return check_container(
            image_env=config.get("Env") or [],
            image_labels=config.get("Labels") or {},
            history=[step.get("CreatedBy", "") for step in reversed(newest_first)],
            container_env=self._document.get("Env", []),
            gpus=gpus,
            platform=self._inventory["platform"],
            machine=os.uname().machine,
            architecture=image.get("Architecture") or "",
            sizes=[step.get("Size") or 0 for step in reversed(newest_first)],
        )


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


def require_whole_volumes(document: dict[str, Any], settings: Settings, engine: Engine) -> None:
    """A service would take half of its data for all of it, and the next import would delete what it wrote there."""
    mounts = document["HostConfig"].get("Mounts") or ()
    names = {*named_volumes(document), *(mount.get("Source") for mount in mounts if mount["Type"] == "volume")} - {None}
    try:
        copies = read_partial_copies(imports_path(settings.ledger_path)) if names else ()
    except GpugateError as error:
        raise Refusal(f"cannot tell whether this container's volumes are whole. Tell the operator: {error}") from error
    for copy in (copy for copy in copies if copy.repo == settings.repo and copy.volume in names):
        volume = engine.look_up(settings.engine_socket, f"/volumes/{copy.volume}")[1]
        if copy.is_this(volume):
            raise Refusal(
                f"the volume {quoted(copy.volume)} is only partly imported. Wait for the import to end, or ask the "
                f"operator to run `{copy.command}` again."
            )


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


def lookups(settings: Settings, engine: Engine, free_in_pool: Callable[[str], int]) -> Lookups:
    def exposed_ports(reference: str) -> list[str]:
        # For a missing image the engine's 404 has the client pull it, and ask again.
        image = find_image(reference, settings, engine) or {}
        return list((image.get("Config") or {}).get("ExposedPorts") or ())

    def names_in_use() -> list[str]:
        running = engine.look_up(settings.engine_socket, "/containers/json")[1] or []
        found = (
            engine.look_up(settings.engine_socket, f"/containers/{each['Id']}/json")[1]
            for each in running[:_MOST_LOOKED_AT]
        )
        return [name for container in found if container for name in stored_devices(container)]

    ports = partial(choose_ports, settings)
    _soft, locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    return Lookups(partial(_gpus, settings), exposed_ports, ports, os.path.exists, names_in_use, free_in_pool, locked)


def _gpus(settings: Settings) -> list[dict[str, Any]]:
    with contextlib.suppress(GpugateError):
        return list((read_inventory(Path(settings.inventory_path)) or {}).get("gpus", ()))
    return []
