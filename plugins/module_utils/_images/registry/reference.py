"""Image references, read as Docker reads them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..._base.errors import GpugateError
from ..._base.text import excerpt

DOCKER_HUB = "docker.io"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")

_HOST = re.compile(r"(?:[a-z0-9][a-z0-9-]{0,62}(?:\.[a-z0-9-]{1,63})*|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?")
_COMPONENT = re.compile(r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)


@dataclass(frozen=True)
class Reference:
    registry: str
    repository: str
    tag: str
    digest: str

    @property
    def api_host(self) -> str:
        return "registry-1.docker.io" if self.registry == DOCKER_HUB else self.registry

    def __str__(self) -> str:
        tag, digest = self.tag and f":{self.tag}", self.digest and f"@{self.digest}"
        return f"{self.registry}/{self.repository}{tag}{digest}"


def canonical_registry(host: str) -> str:
    host = host.lower()
    return DOCKER_HUB if host in ("index.docker.io", "registry-1.docker.io") else host


def parse_reference(text: str) -> Reference:
    text = text.strip()
    name, at, digest = text.partition("@")

    def refusal(problem: str) -> GpugateError:
        # What stands before a misplaced @ may be a password.
        shown = excerpt(text if not at or digest.startswith("sha") else f"...@{text.rpartition('@')[2]}")
        return GpugateError(f"'{shown}' is not an image reference: {problem}. Write [registry/]name[:tag][@digest].")

    if "://" in text:
        raise refusal("it starts with a scheme")
    if at and not DIGEST.fullmatch(digest):
        raise refusal("a digest is sha256: and 64 lower-case hexadecimal digits")
    first, slash, rest = name.partition("/")
    names_registry = slash and (first == "localhost" or "." in first or ":" in first or first != first.lower())
    registry, path = (canonical_registry(first), rest) if names_registry else (DOCKER_HUB, name)
    repository, colon, tag = path.partition(":")
    host = _HOST.fullmatch(registry)
    if not host or int(host[1] or 0) > 65535:
        raise refusal("the registry must be a host name, with or without a port")
    if len(repository) > 255 or not all(map(_COMPONENT.fullmatch, repository.split("/"))):
        raise refusal("a name is lower-case letters and digits, joined by . _ - or /")
    if colon and not _TAG.fullmatch(tag):
        raise refusal("a tag is up to 128 letters, digits, dots, dashes and underscores")
    if registry == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return Reference(registry, repository, tag or ("" if digest else "latest"), digest)
