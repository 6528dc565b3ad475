"""From an image's name to all that is learned of it. The `registry` doc fragment describes the options."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._base.errors import GpugateError
from .._base.paths import gate_socket
from .._base.text import excerpt
from .cuda.cards import HostCard
from .cuda.contents import Contents
from .image import Image, parse_platform, parse_reference
from .layers.evidence import read_files
from .layers.scan import DEFAULT_CACHE, Cache, Reader, Scan
from .layers.tar import Stream, chunks_of
from .layers.tree import Tree
from .sources.local import blob_chunks, read_archive, read_folder, read_from_daemon
from .sources.registry import Credentials, RegistryAccess, open_image

ARCHIVE, FOLDER = "docker-archive:", "oci:"

_IMAGE_ID = re.compile(r"(?:sha256:)?[0-9a-f]{64}|[0-9a-f]{12}")
_FILE = re.compile(r"[./~].*|[^:@]*\.(?:tar|tgz|tar\.gz|tar\.zst)")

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


def check_name(name: str, in_repo: bool = False) -> None:
    """Keep what is plainly local from being looked up on Docker Hub."""
    name = name.strip()
    if name.startswith((ARCHIVE, FOLDER)):
        if in_repo or name in (ARCHIVE, FOLDER):
            raise GpugateError(f"'{excerpt(name)}' names a file or a folder. Give its path, and no repo.")
    elif _FILE.fullmatch(name):
        raise GpugateError(
            f"'{excerpt(name)}' looks like a path. Write {ARCHIVE}PATH for the output of `docker save`, "
            f"or {FOLDER}PATH for an OCI folder."
        )
    elif not _IMAGE_ID.fullmatch(name):
        parse_reference(name)
    elif not in_repo:
        raise GpugateError(
            f"'{name}' is an image ID, which no registry knows. Name the repo whose daemon has it, "
            f"or `docker save` it and write {ARCHIVE}PATH."
        )


def path_and_tag(text: str) -> tuple[Path, str]:
    """Split `PATH[:TAG]`. Both may have colons, so the path is the longest start that exists."""
    parts = text.split(":")
    for count in range(len(parts), 0, -1):
        path = Path(":".join(parts[:count])).expanduser()
        if path.exists():
            return path, ":".join(parts[count:])
    raise GpugateError(f"There is no {excerpt(text, 300)} on this machine. Give the whole path.")


@dataclass(frozen=True)
class Examined:
    """There is a `tree` where the layers were read."""

    image: Image
    contents: Contents
    tree: Tree | None = None
    notes: tuple[str, ...] = ()


def examine(image: Image, scans: Sequence[Scan] = (), reader: Reader | None = None) -> Examined:
    if reader is None:
        return Examined(image, image.contents())
    tree = Tree(scans)
    return Examined(image, read_files(image, tree, image.contents()), tree, tuple(filter(None, [reader.cache.problem])))


def examine_named_image(params: Mapping[str, Any], cards: Sequence[HostCard], check_mode: bool) -> Examined:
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
    access = RegistryAccess(params["tls"], params["validate_certs"], params["ca_path"], credentials, params["timeout"])
    image, repository = open_image(name, platform, access)
    return examine(image, _scan_each(image, repository.layer, reader), reader)


def _hosts_platform(cards: Sequence[HostCard]) -> str:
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
