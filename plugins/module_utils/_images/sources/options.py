"""The options that both modules take to find an image. The `registry` doc fragment describes them."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._base.errors import GpugateError
from ..._base.paths import gate_socket
from ..._base.text import excerpt
from ..cuda.cards import Card
from ..examined import Examined, examine
from ..image import Image, parse_platform
from ..layers.reader import DEFAULT_CACHE, Cache, Reader
from ..layers.scan import Scan
from ..layers.stream import Stream, chunks_of
from ..registry.client import Access
from ..registry.credentials import Credentials
from ..registry.fetch import open_image
from .archive import read_archive
from .daemon import read_from_daemon
from .folder import blob_chunks, read_folder
from .names import ARCHIVE, FOLDER, check_name, path_and_tag

SOURCE_ARGUMENTS: dict[str, dict[str, Any]] = {
    "read_layers": {"type": "bool", "default": False},
    "repo": {"type": "str"},
    "cache_dir": {"type": "path", "default": DEFAULT_CACHE},
    "progress_file": {"type": "path"},
    "platform": {"type": "str"},
    "tls": {"type": "bool"},
    "validate_certs": {"type": "bool", "default": True},
    "ca_path": {"type": "path"},
    "username": {"type": "str"},
    "password": {"type": "str", "no_log": True},
    "timeout": {"type": "int", "default": 30},
}
SOURCE_REQUIRED_TOGETHER = [("username", "password")]


def examine_named_image(params: Mapping[str, Any], cards: Sequence[Card], check_mode: bool) -> Examined:
    if not 1 <= params["timeout"] <= 3600:
        raise GpugateError(f"timeout is {params['timeout']}. Give a number of seconds from 1 to 3600.")
    name, repo = params["image"].strip(), (params["repo"] or "").strip()
    check_name(name, bool(repo))
    platform = parse_platform(params["platform"] or _hosts_platform(cards))
    cache = Cache(Path(params["cache_dir"]) if params["cache_dir"] else None, read_only=check_mode)
    reader = Reader(cache, _appender(params["progress_file"])) if params["read_layers"] else None
    if repo:
        return examine(*read_from_daemon(name, _gate_of(repo), reader), reader)
    if name.startswith(ARCHIVE):
        return examine(*_from_archive(name, platform, reader), reader)
    if name.startswith(FOLDER):
        folder, tag = path_and_tag(name.removeprefix(FOLDER))
        image = read_folder(name, folder, tag, platform)
        return examine(image, _scan_each(image, lambda digest: blob_chunks(folder, digest), reader), reader)
    credentials = Credentials(params["username"], params["password"] or "") if params["username"] else None
    access = Access(params["tls"], params["validate_certs"], params["ca_path"], credentials, params["timeout"])
    image, repository = open_image(name, platform, access)
    return examine(image, _scan_each(image, repository.layer, reader), reader)


def _hosts_platform(cards: Sequence[Card]) -> str:
    architectures = {card.architecture or "amd64" for card in cards}
    return architectures.pop() if len(architectures) == 1 else "amd64"


def _gate_of(repo: str) -> Path:
    if not re.fullmatch(r"[\w.-]+", repo):
        raise GpugateError(f"'{excerpt(repo)}' is not a repo's name. Give one from gpugate_repos.")
    return gate_socket(repo)


def _appender(path: str | None) -> Callable[[str], None]:
    def append(line: str) -> None:
        # An hour's read is not to be lost over its progress report.
        with contextlib.suppress(OSError), open(path or os.devnull, "a", encoding="utf-8") as file:
            file.write(f"{line}\n")

    return append


def _from_archive(name: str, platform: str, reader: Reader | None) -> tuple[Image, list[Scan]]:
    path, tag = path_and_tag(name.removeprefix(ARCHIVE))
    if not path.is_file():
        raise GpugateError(f"{path} is not a file. For an OCI folder, write {FOLDER}{path}.")
    if reader:
        reader.expect(name, path.stat().st_size)
    with path.open("rb") as file:
        stream = Stream(chunks_of(file.read), lambda size: file.seek(min(size, 2**40), os.SEEK_CUR))
        return read_archive(name, stream, tag, platform, reader)


def _scan_each(image: Image, fetch: Callable[[str], Iterable[bytes]], reader: Reader | None) -> list[Scan]:
    if reader is None:
        return []
    sizes = {layer.digest: layer.size for layer in image.layers}
    reader.expect(image.name, sum(sizes.values()))
    scans = {
        digest: reader.cached(digest) or reader.scan(fetch(digest), size, digest) for digest, size in sizes.items()
    }
    return [scans[layer.digest] for layer in image.layers]
