"""An image's manifest and config. No layer is ever fetched."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..._common.errors import GpugateError
from ..._common.masking import excerpt
from ..._cuda.contents import Contents
from ..history.evidence import read_contents
from .client import Access, Repository
from .reference import DIGEST, parse_reference

_CONFIG_TYPES = ("application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json")
_ARCHITECTURE_ALIASES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}
_DEFAULT_VARIANTS = {"amd64": "v1", "arm64": "v8"}
_MAX_INDEX_DEPTH = 3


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

    def contents(self) -> Contents:
        return read_contents(self.env, self.labels, self.history, self.platform.split("/")[1])


def parse_platform(text: str) -> str:
    parts = text.strip().lower().split("/")
    if len(parts) > 3 or not all(re.fullmatch(r"[\w.-]+", part) for part in parts):
        raise GpugateError(f"'{excerpt(text)}' is not a platform. Write os/architecture, such as linux/arm64.")
    system, architecture, variant = [*(parts if len(parts) > 1 else ["linux", *parts]), ""][:3]
    return _platform({"os": system, "architecture": architecture, "variant": variant})


def _platform(fields: Mapping[str, Any]) -> str:
    architecture = str(fields.get("architecture") or "unknown")
    architecture = _ARCHITECTURE_ALIASES.get(architecture, architecture)
    variant = fields.get("variant")
    suffix = f"/{variant}" if variant and variant != _DEFAULT_VARIANTS.get(architecture) else ""
    return f"{excerpt(str(fields.get('os') or 'unknown'), 20)}/{excerpt(architecture + suffix, 40)}"


def fetch_image(name: str, platform: str, access: Access) -> Image:
    reference, platform = parse_reference(name), parse_platform(platform)
    repository = Repository(reference, access)
    manifest, digest = repository.manifest(reference.digest or reference.tag)
    try:
        for _depth in range(_MAX_INDEX_DEPTH):
            if "manifests" in manifest:
                manifest, digest = repository.manifest(choose_manifest(str(reference), manifest, platform))
        if manifest["config"].get("mediaType") not in _CONFIG_TYPES:
            raise GpugateError(f"{reference} is an artifact, such as a chart or a signature. Name a container image.")
        return build_image(str(reference), digest, manifest, repository.config(_digest(manifest["config"])))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise GpugateError(
            f"The manifest or config of {reference} is malformed ({type(error).__name__}: {excerpt(str(error))}). "
            "Build and push the image again."
        ) from error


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
            return _digest(offered[choice])
    others = excerpt(", ".join(sorted(offered)), 300) or "none"
    raise GpugateError(f"{name} has no image for {platform}. Set platform to one that it has: {others}.")


def build_image(name: str, digest: str, manifest: Mapping[str, Any], config: Mapping[str, Any]) -> Image:
    history = config.get("history") or []
    makers = [place for place, entry in enumerate(history) if entry.get("empty_layer") is not True]
    paired = len(makers) == len(manifest["layers"])
    settings = config.get("config") or {}
    return Image(
        name=name,
        digest=digest,
        platform=_platform(config),
        layers=tuple(
            Layer(_digest(layer), _size(layer), makers[place] if paired else None)
            for place, layer in enumerate(manifest["layers"])
        ),
        env=tuple(map(str, settings.get("Env") or ())),
        labels={key: str(value) for key, value in (settings.get("Labels") or {}).items()},
        history=tuple(str(entry.get("created_by") or "") for entry in history),
    )


def _digest(descriptor: Mapping[str, Any]) -> str:
    if not DIGEST.fullmatch(descriptor["digest"]):
        raise ValueError("a digest is neither sha256 nor sha512")
    return str(descriptor["digest"])


def _size(descriptor: Mapping[str, Any]) -> int:
    size = descriptor["size"]
    if not isinstance(size, int) or not 0 <= size < 2**63:
        raise ValueError("a layer's size is not a number of bytes")
    return size
