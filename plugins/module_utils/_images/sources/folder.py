"""An image in an OCI layout, as skopeo, buildah and `docker buildx build --output type=oci` write it."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._base.errors import GpugateError
from ..._base.text import excerpt
from ..image import Image, build_image, digest_of, malformed_as_error, resolve_index
from ..layers.stream import chunks_of

MAX_DOCUMENT = 8 * 2**20
_TAG = "org.opencontainers.image.ref.name"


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
