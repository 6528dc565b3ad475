"""Taking images out of an engine, and putting images and volumes' files into one, through the API alone."""

from __future__ import annotations

import contextlib
import http.client
import json
import re
import socket
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from ..._base.errors import GpugateError
from .api import EngineRefusalError, ask, exchange

# Where a volume is while it is filled. The names in its archive start with this, since an engine passes over the owner
# and mode of an entry named ".".
VOLUME_TOP = "volume"
CHUNK = 2**20
# A repo's daemon may have to start first.
_ANSWER_SECONDS = 330.0
# An engine is silent while it packs, unpacks or deletes.
_WORK_SECONDS = 6 * 3600.0
_RUN_SETTINGS = ("Cmd", "Entrypoint", "Env", "ExposedPorts", "Labels", "StopSignal", "User", "Volumes", "WorkingDir")

Document = dict[str, Any]


def get(engine: Path, path: str, **query: object) -> Any:
    """Return None for what the engine does not have."""
    return _unless_missing(engine, "GET", _target(path, query), _ANSWER_SECONDS)


def delete(engine: Path, path: str) -> None:
    _unless_missing(engine, "DELETE", quote(path), _WORK_SECONDS)


def _unless_missing(engine: Path, method: str, target: str, timeout: float) -> Any:
    try:
        return ask(engine, method, target, timeout)
    except EngineRefusalError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise


def _post(engine: Path, path: str, document: object = None, **query: object) -> Any:
    body = b"" if document is None else json.dumps(document).encode()
    return json.loads(exchange(engine, "POST", _target(path, query), _ANSWER_SECONDS, body) or "null")


def _target(path: str, query: Mapping[str, object]) -> str:
    return quote(path, safe="/:@") + (f"?{urlencode(query)}" if query else "")


def essence(image: Mapping[str, Any]) -> object:
    """Return what makes two images the same. Their IDs differ between the two image stores."""
    config = image.get("Config") or {}
    return (image.get("RootFS") or {}).get("Layers"), [config.get(key) or None for key in _RUN_SETTINGS]


def layer_sizes(engine: Path, image: Mapping[str, Any]) -> dict[object, int]:
    """Return the unpacked size of each step, under a key that is the same in all images that have the step."""
    key: tuple[object, ...] = tuple(image.get("RootFS", {}).get("Layers") or ())[:1]
    sizes: dict[object, int] = {}
    for step in reversed(get(engine, f"/images/{image['Id']}/history") or []):
        key += (step.get("Created"), step.get("CreatedBy"), step.get("Size"))
        sizes[key] = step.get("Size") or 0
    return sizes if any(sizes.values()) else {image["Id"]: image.get("Size") or 0}


def has_containerd_store(info: Mapping[str, Any]) -> bool:
    return any("io.containerd.snapshotter" in value for _key, value in info.get("DriverStatus") or ())


def saved_image(engine: Path, image_id: str) -> Iterator[bytes]:
    """Asked for by its ID, an image comes without names, so loading it takes no name from another."""
    with _answer(engine, "GET", _target("/images/get", {"names": image_id})) as response:
        while chunk := _read(engine, response, CHUNK):
            yield chunk


def load_image(engine: Path, archive: Iterable[bytes]) -> str:
    """Return the ID that it has there."""
    said = "".join(each.get("stream", "") for each in _messages(engine, "/images/load?quiet=1", archive))
    found = re.search(r"^Loaded image ID: (\S+)", said, re.MULTILINE)
    if not found or "Error unpacking" in said:
        raise GpugateError(f"The engine at {engine} did not load the image: {said.strip()}")
    return found[1]


def tag_image(engine: Path, image_id: str, tag: str) -> None:
    repository, _colon, version = tag.rpartition(":")
    _post(engine, f"/images/{image_id}/tag", repo=repository, tag=version)


def create_volume(engine: Path, name: str, labels: Mapping[str, str]) -> Document:
    """One that exists is returned as it is, with its own labels."""
    return dict(_post(engine, "/volumes/create", {"Name": name, "Labels": labels}))


def users_of(engine: Path, volume: str) -> list[Document]:
    """Describe each container that has the volume, running or not."""
    listed = get(engine, "/containers/json", all=1, filters=json.dumps({"volume": [volume]}))
    return list(filter(None, (get(engine, f"/containers/{each['Id']}/json") for each in listed)))


def fill_volume(engine: Path, volume: str, helper: str, archive: Iterable[bytes]) -> None:
    """Only a container can take files. This one is never started, and its image holds nothing to run."""
    top = tarfile.TarInfo(VOLUME_TOP)
    top.type = tarfile.DIRTYPE
    _messages(engine, _target("/images/create", {"fromSrc": "-", "repo": helper}), [top.tobuf(), bytes(1024)])
    mount = {"Type": "volume", "Source": volume, "Target": f"/{VOLUME_TOP}", "VolumeOptions": {"NoCopy": True}}
    container = {"Image": helper, "Cmd": ["none"], "HostConfig": {"NetworkMode": "none", "Mounts": [mount]}}
    created = _post(engine, "/containers/create", container, name=helper)
    with _answer(engine, "PUT", f"/containers/{created['Id']}/archive?path=/", archive):
        pass


def remove_helper(engine: Path, helper: str) -> None:
    delete(engine, f"/containers/{helper}")
    delete(engine, f"/images/{helper}")


def _messages(engine: Path, target: str, archive: Iterable[bytes]) -> Sequence[Document]:
    """Such a request fails with the status 200, and says so in its last line."""
    with _answer(engine, "POST", target, archive) as response:
        text = _read(engine, response).decode(errors="replace")
    try:
        messages = [json.loads(line) for line in text.split("\n") if line.strip()]
    except ValueError as error:
        raise GpugateError(f"The engine at {engine} broke off its answer ({error}).") from error
    if failure := next((each["errorDetail"] for each in messages if each.get("errorDetail")), None):
        raise GpugateError(f"The engine at {engine} failed: {failure.get('message')}.")
    return messages


def _read(engine: Path, response: http.client.HTTPResponse, size: int | None = None) -> bytes:
    with _talking_to(engine):
        return response.read(size)


@contextlib.contextmanager
def _answer(
    engine: Path, method: str, target: str, archive: Iterable[bytes] | None = None
) -> Iterator[http.client.HTTPResponse]:
    with contextlib.closing(http.client.HTTPConnection("docker")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(_WORK_SECONDS)
        with _talking_to(engine):
            connection.sock.connect(str(engine))
            # An engine that fails hangs up in mid-archive, and its answer says why.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, target, archive, {"Content-Type": "application/x-tar"})
            response = connection.getresponse()
        with response:
            if response.status >= HTTPStatus.BAD_REQUEST:
                body = _read(engine, response).decode(errors="replace")
                raise EngineRefusalError(f"The engine at {engine} failed: {body.strip()}", response.status, body)
            yield response


@contextlib.contextmanager
def _talking_to(engine: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        raise GpugateError(f"The engine at {engine} broke off ({error}). Its journal may say why.") from error
