"""An image on this machine: in an OCI folder, in the output of `docker save`, or in a repo's daemon."""

from __future__ import annotations

import contextlib
import hashlib
import http.client
import json
import posixpath
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..._base.errors import GpugateError
from ..._base.text import excerpt
from ..image import DIGEST, Image, Layer, build_image, digest_of, malformed_as_error, parse_reference, resolve_index
from ..layers.scan import Reader, Scan
from ..layers.tar import (
    FILE,
    HARD_LINK,
    SYMLINK,
    LayerError,
    Member,
    Stream,
    chunks_of,
    clean_path,
    is_compressed,
    members,
    unpack,
)

MAX_DOCUMENT = 8 * 2**20
_TAG = "org.opencontainers.image.ref.name"

_MAX_DOCUMENTS = 64 * 2**20
_MAX_MEMBERS = 10_000

# The classic store writes the whole archive to disk before it sends a byte.
_PATIENCE = 3600


def blob_path(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def image_in_layout(name: str, document: Callable[[str], Any], tag: str, platform: str) -> Image:
    """`document` returns the JSON at a path of the layout."""
    entries = document("index.json")["manifests"]
    tags = [str((entry.get("annotations") or {}).get(_TAG, "")) for entry in entries]
    if tag not in tags if tag else len(set(tags)) > 1:
        raise GpugateError(
            f"Say which image of {name} is meant: add a colon and one of {excerpt(', '.join(tags), 300)}."
        )
    entries = [entry for entry, own in zip(entries, tags) if tag in ("", own)]
    # A lone image is the one that is meant, whatever its platform.
    index = {"manifests": [{"digest": entries[0]["digest"]}] if len(entries) == 1 else entries}
    manifest, digest, others = resolve_index(name, index, platform, lambda each: document(blob_path(each)))
    image = build_image(name, digest, manifest, document(blob_path(digest_of(manifest["config"]))))
    return replace(image, other_architectures=others)


def read_folder(name: str, folder: Path, tag: str, platform: str) -> Image:
    def document(path: str) -> Any:
        with _regular(folder / path).open("rb") as file:
            return json.loads(file.read(MAX_DOCUMENT))

    with malformed_as_error(name):
        return image_in_layout(name, document, tag, platform)


def blob_chunks(folder: Path, digest: str) -> Iterator[bytes]:
    with _regular(folder / blob_path(digest)).open("rb") as file:
        yield from chunks_of(file.read)


def _regular(path: Path) -> Path:
    if not path.is_file():
        raise GpugateError(f"There is no file {path}. Name a whole OCI layout, which has index.json and blobs.")
    return path


@dataclass
class _Archive:
    """The manifest comes last, so every blob is scanned, and a failure counts only if the image needs that blob."""

    documents: dict[str, bytes] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    scans: dict[str, Scan | GpugateError] = field(default_factory=dict)

    def take(self, member: Member, stream: Stream, reader: Reader | None) -> None:
        path = member.path
        if member.kind in (SYMLINK, HARD_LINK):
            folder = posixpath.dirname(path) if member.kind == SYMLINK else ""
            self.links[path] = clean_path(f"{folder}/{member.target}")
        elif member.kind == FILE:
            self.sizes[path] = member.size
            if member.size <= MAX_DOCUMENT and stream.peek(min(member.size, 1)) in (b"{", b"["):
                self.documents[path] = stream.read(member.size)
            elif reader and (path.startswith("blobs/") or path.endswith((".tar", ".tar.gz"))):
                digest = _digest_in(path)
                try:
                    self.scans[path] = reader.cached(digest) or reader.scan(
                        stream.pieces(member.size), member.size, digest
                    )
                except GpugateError as error:
                    self.scans[path] = error

    def document(self, path: str) -> Any:
        return json.loads(self.documents[self.links.get(path, path)])

    def scan(self, path: str) -> Scan:
        scan = self.scans[self.links.get(path, path)]
        if isinstance(scan, GpugateError):
            raise scan
        return scan


def read_archive(name: str, stored: Stream, tag: str, platform: str, reader: Reader | None) -> tuple[Image, list[Scan]]:
    archive = _Archive()
    try:
        with contextlib.closing(unpack(stored)) as unpacked:
            stream = Stream(unpacked) if is_compressed(stored) else stored
            for count, member in enumerate(members(stream)):
                archive.take(member, stream, reader)
                if count > _MAX_MEMBERS or sum(map(len, archive.documents.values())) > _MAX_DOCUMENTS:
                    raise LayerError("holds far more than an image does. Save one image at a time")
    except LayerError as error:
        raise GpugateError(f"{name} {error}.") from error
    with malformed_as_error(name):
        if "manifest.json" in archive.documents:
            image, paths = _dockers_image(name, archive, tag)
        elif "index.json" in archive.documents:
            image = image_in_layout(name, archive.document, tag, platform)
            paths = [blob_path(layer.digest) for layer in image.layers]
        else:
            raise GpugateError(f"{name} has no manifest.json. Make it with `docker save`, not `docker export`.")
        return image, [archive.scan(path) for path in paths] if reader else []


def _digest_in(path: str) -> str:
    digest = path.removeprefix("blobs/").replace("/", ":")
    return digest if DIGEST.fullmatch(digest) else ""


def _dockers_image(name: str, archive: _Archive, tag: str) -> tuple[Image, list[str]]:
    saved = archive.document("manifest.json")
    tags = [str(each) for entry in saved for each in entry.get("RepoTags") or ()]
    if tag:
        wanted = parse_reference(tag)
        saved = [entry for entry in saved if wanted in map(parse_reference, entry.get("RepoTags") or ())]
    if len(saved) != 1:
        raise GpugateError(
            f"Say which image of {name} is meant: add a colon and one of {excerpt(', '.join(tags), 300)}."
        )
    config_path, paths = clean_path(saved[0]["Config"]), [clean_path(path) for path in saved[0]["Layers"] or ()]
    config = archive.document(config_path)
    # Before Docker 25 a layer's name was no digest. Its content was plain, so its diff ID is one.
    layers = [
        {
            "digest": _digest_in(path) or config["rootfs"]["diff_ids"][place],
            "size": archive.sizes[archive.links.get(path, path)],
        }
        for place, path in enumerate(paths)
    ]
    digest = f"sha256:{hashlib.sha256(archive.documents[config_path]).hexdigest()}"
    return build_image(name, digest, {"layers": layers}, config), paths


@dataclass(frozen=True)
class _Saved:
    """An image that a daemon has sent, and the digests under which the cache has its layers."""

    image: Image
    scans: tuple[str, ...]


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
    reader.cache.put(identity, _Saved(image, tuple(scan.digest for scan in scans)))
    return image, scans


def _remembered(name: str, identity: str, reader: Reader) -> tuple[Image, list[Scan]] | None:
    """A daemon can only send an image whole, so it is not asked for one whose layers are all known."""
    saved = reader.cache.get(_Saved, identity)
    if saved is None:
        return None
    scans = {digest: reader.cached(digest) for digest in set(saved.scans)}
    found = list(filter(None, map(scans.get, saved.scans)))
    return (replace(saved.image, name=name), found) if len(found) == len(saved.image.layers) else None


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
