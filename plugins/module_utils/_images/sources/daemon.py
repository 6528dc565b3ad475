"""An image in a repo's own daemon. It is asked through the gate, so any member may, and nobody else."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..._base.errors import GpugateError
from ..._base.text import excerpt
from ..image import Image, Layer, build_image, malformed_as_error
from ..layers.reader import Reader
from ..layers.scan import Scan
from ..layers.stream import Stream, chunks_of
from .archive import read_archive

# The classic store writes the whole archive to disk before it sends a byte.
_PATIENCE = 3600


def read_from_daemon(name: str, gate: Path, reader: Reader | None) -> tuple[Image, list[Scan]]:
    with malformed_as_error(name):
        details = _ask(gate, name, "json")
        identity = details["Id"]
        if reader is None:
            return _described(name, details, _ask(gate, identity, "history") or []), []
        known = _remembered(name, identity, reader)
        if known:
            return known
        reader.expect(name, int(details.get("Size") or 0))
        platform = f"{details['Os']}/{details['Architecture']}"
        with _get(gate, identity, "get") as response:
            image, scans = read_archive(name, Stream(chunks_of(response.read)), "", platform, reader)
    image = replace(image, digest=identity)
    reader.cache.put("image", identity, image=asdict(image), scans=[scan.digest for scan in scans])
    return image, scans


def _remembered(name: str, identity: str, reader: Reader) -> tuple[Image, list[Scan]] | None:
    """A daemon can only send an image whole, so it is not asked for one whose layers are all known."""
    record = reader.cache.get("image", identity)
    try:
        fields = {**record["image"], "name": name, "layers": tuple(Layer(**each) for each in record["image"]["layers"])}
        scans = {digest: reader.cached(digest) for digest in set(record["scans"])}
        found = list(filter(None, map(scans.get, record["scans"])))
        return (Image(**fields), found) if len(found) == len(fields["layers"]) else None
    except (KeyError, TypeError):
        return None


def _described(name: str, details: Any, newest_first: list[Any]) -> Image:
    """The engine tells each step's unpacked size, but not which of the empty steps made a layer."""
    steps = newest_first[::-1]
    config = {
        "os": details["Os"],
        "architecture": details["Architecture"],
        "config": details.get("Config"),
        "history": [{"created_by": step["CreatedBy"]} for step in steps],
    }
    layers = tuple(Layer("", int(step["Size"]), place) for place, step in enumerate(steps) if step["Size"] > 0)
    return replace(build_image(name, details["Id"], {"layers": []}, config), layers=layers)


def _ask(gate: Path, name: str, question: str) -> Any:
    with _get(gate, name, question) as response:
        return json.load(response)


@contextlib.contextmanager
def _get(gate: Path, name: str, question: str) -> Iterator[http.client.HTTPResponse]:
    repo = gate.stem
    connection = http.client.HTTPConnection("docker")
    connection.sock = socket.socket(socket.AF_UNIX)
    try:
        connection.sock.settimeout(_PATIENCE)
        connection.sock.connect(str(gate))
        connection.request("GET", f"/images/{quote(name, safe='/:@')}/{question}")
        response = connection.getresponse()
        if response.status == 404:
            raise GpugateError(
                f"The repo {repo} has no image {name}. Pull or build it there; `docker images` lists them."
            )
        if response.status != 200:
            answer = excerpt(response.read(4096).decode(errors="replace"), 400)
            raise GpugateError(f"The repo {repo} answered {response.status} for {name}: {answer}")
        yield response
    except FileNotFoundError:
        raise GpugateError(f"This host has no repo {repo} ({gate} is missing). Check the name.") from None
    except PermissionError:
        raise GpugateError(f"This account is no member of the repo {repo}. Use one that is, or root.") from None
    except (OSError, http.client.HTTPException) as error:
        raise GpugateError(f"The repo {repo} gave no full answer ({error}). Try `docker info` there.") from error
    finally:
        connection.close()
