"""An image's name, manifest and config, wherever they come from."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._base.errors import GpugateError
from .._base.text import excerpt
from .cuda.cards import architecture_name
from .cuda.contents import Contents
from .history.evidence import read_contents

DOCKER_HUB = "docker.io"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")

_HOST = re.compile(r"(?:[a-z0-9][a-z0-9-]{0,62}(?:\.[a-z0-9-]{1,63})*|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?")
_COMPONENT = re.compile(r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)

_CONFIG_TYPES = ("application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json")
_DEFAULT_VARIANTS = {"amd64": "v1", "arm64": "v8"}
_MAX_INDEX_DEPTH = 3
# Docker stops at 127.
_MAX_LAYERS = 1_000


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


@dataclass(frozen=True)
class Layer:
    """`step` is the place in history of the entry that made it, where history accounts for every layer."""

    digest: str
    size: int
    step: int | None


@dataclass(frozen=True)
class Image:
    name: str
    digest: str
    platform: str
    layers: tuple[Layer, ...]
    env: tuple[str, ...]
    labels: Mapping[str, str]
    history: tuple[str, ...]
    command: tuple[str, ...] = ()
    other_architectures: tuple[str, ...] = ()

    @property
    def step_sizes(self) -> dict[int, int]:
        return {layer.step: layer.size for layer in self.layers if layer.step is not None}

    def contents(self) -> Contents:
        """Return what the history shows."""
        paired = all(layer.step is not None for layer in self.layers)
        sizes = self.step_sizes if paired else None
        contents = read_contents(self.env, self.labels, self.history, self.platform.split("/")[1], sizes)
        unseen = contents.unseen if paired else ("it does not account for every layer", *contents.unseen)
        return replace(contents, unseen=unseen, other_architectures=tuple(self.other_architectures))


def parse_platform(text: str) -> str:
    parts = text.strip().lower().split("/")
    if len(parts) > 3 or not all(re.fullmatch(r"[\w.-]+", part) for part in parts):
        raise GpugateError(f"'{excerpt(text)}' is not a platform. Write os/architecture, such as linux/arm64.")
    system, architecture, variant = [*(parts if len(parts) > 1 else ["linux", *parts]), ""][:3]
    return _platform({"os": system, "architecture": architecture, "variant": variant})


def _platform(fields: Mapping[str, Any]) -> str:
    architecture = str(fields.get("architecture") or "unknown")
    architecture = architecture_name(architecture)
    variant = fields.get("variant")
    suffix = f"/{variant}" if variant and variant != _DEFAULT_VARIANTS.get(architecture) else ""
    return f"{excerpt(str(fields.get('os') or 'unknown'), 20)}/{excerpt(architecture + suffix, 40)}"


@contextlib.contextmanager
def malformed_as_error(name: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise GpugateError(
            f"The manifest or config of {name} is malformed ({type(error).__name__}: {excerpt(str(error))}). "
            "Build the image again, and push or save it."
        ) from error


def resolve_index(
    name: str, manifest: Mapping[str, Any], platform: str, fetch: Callable[[str], Mapping[str, Any]]
) -> tuple[Mapping[str, Any], str, tuple[str, ...]]:
    """Return the image's manifest, its digest if an index led to it, and the architectures that the indexes offer."""
    digest, offered = "", set()
    for _depth in range(_MAX_INDEX_DEPTH):
        if "manifests" in manifest:
            offered |= {_platform(entry.get("platform") or {}).split("/")[1] for entry in manifest["manifests"]}
            digest = choose_manifest(name, manifest, platform)
            manifest = fetch(digest)
    if manifest["config"].get("mediaType") not in _CONFIG_TYPES:
        raise GpugateError(f"{name} is an artifact, such as a chart or a signature. Name a container image.")
    return manifest, digest, tuple(sorted(offered - {"unknown"}))


def choose_manifest(name: str, index: Mapping[str, Any], platform: str) -> str:
    """Return the digest of an index's entry for `platform`, or else of a variant of it, or else of one for any."""
    offered = {
        _platform(entry["platform"]) if entry.get("platform") else "": entry for entry in index["manifests"][::-1]
    }
    # Attestations are filed under this platform.
    offered.pop("unknown/unknown", None)
    variants = sorted(each for each in offered if each.startswith(f"{platform}/"))
    for choice in (platform, *variants, ""):
        if choice in offered:
            return digest_of(offered[choice])
    others = excerpt(", ".join(sorted(offered)), 300) or "none"
    raise GpugateError(f"{name} has no image for {platform}. Set platform to one that it has: {others}.")


def build_image(name: str, digest: str, manifest: Mapping[str, Any], config: Mapping[str, Any]) -> Image:
    if len(manifest["layers"]) > _MAX_LAYERS:
        raise ValueError(f"it has more than {_MAX_LAYERS} layers")
    history = config.get("history") or []
    makers = [place for place, entry in enumerate(history) if entry.get("empty_layer") is not True]
    paired = len(makers) == len(manifest["layers"])
    settings = config.get("config") or {}
    return Image(
        name=name,
        digest=digest,
        platform=_platform(config),
        layers=tuple(
            Layer(digest_of(layer), _size(layer), makers[place] if paired else None)
            for place, layer in enumerate(manifest["layers"])
        ),
        env=tuple(map(str, settings.get("Env") or ())),
        labels={key: str(value) for key, value in (settings.get("Labels") or {}).items()},
        history=tuple(str(entry.get("created_by") or "") for entry in history),
        command=tuple(map(str, settings.get("Entrypoint") or settings.get("Cmd") or ())),
    )


def digest_of(descriptor: Mapping[str, Any]) -> str:
    if not DIGEST.fullmatch(descriptor["digest"]):
        raise ValueError("a digest is neither sha256 nor sha512")
    return str(descriptor["digest"])


def _size(descriptor: Mapping[str, Any]) -> int:
    size = descriptor["size"]
    if not isinstance(size, int) or not 0 <= size < 2**63:
        raise ValueError("a layer's size is not a number of bytes")
    return size
