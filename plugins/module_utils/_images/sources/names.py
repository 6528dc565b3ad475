"""What a name given as `image` stands for."""

from __future__ import annotations

import re
from pathlib import Path

from ..._base.errors import GpugateError
from ..._base.text import excerpt
from ..registry.reference import parse_reference

ARCHIVE, FOLDER = "docker-archive:", "oci:"

_IMAGE_ID = re.compile(r"(?:sha256:)?[0-9a-f]{64}|[0-9a-f]{12}")
_FILE = re.compile(r"[./~].*|[^:@]*\.(?:tar|tgz|tar\.gz|tar\.zst)")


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
