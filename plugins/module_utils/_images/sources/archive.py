"""An image as `docker save` writes it, from either image store, read in one pass."""

from __future__ import annotations

import contextlib
import hashlib
import json
import posixpath
from dataclasses import dataclass, field
from typing import Any

from ..._base.errors import GpugateError
from ..._base.text import excerpt
from ..image import Image, build_image, malformed_as_error
from ..layers.compression import is_compressed, unpack
from ..layers.reader import Reader
from ..layers.scan import Scan
from ..layers.stream import LayerError, Stream
from ..layers.tar import FILE, HARD_LINK, SYMLINK, Member, clean_path, members
from ..registry.reference import DIGEST, parse_reference
from .folder import MAX_DOCUMENT, blob_path, image_in_layout

_MAX_DOCUMENTS = 64 * 2**20
_MAX_MEMBERS = 10_000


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
