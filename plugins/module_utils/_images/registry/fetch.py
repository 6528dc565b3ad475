"""An image in a registry. A layer is fetched only to be scanned, and is never stored."""

from __future__ import annotations

from dataclasses import replace

from ..image import Image, build_image, digest_of, malformed_as_error, parse_platform, resolve_index
from .client import Access, Repository
from .reference import parse_reference


def fetch_image(name: str, platform: str, access: Access) -> Image:
    return open_image(name, platform, access)[0]


def open_image(name: str, platform: str, access: Access) -> tuple[Image, Repository]:
    reference, platform = parse_reference(name), parse_platform(platform)
    repository = Repository(reference, access)
    top, digest = repository.manifest(reference.digest or reference.tag)
    with malformed_as_error(str(reference)):
        manifest, chosen, others = resolve_index(
            str(reference), top, platform, lambda each: repository.manifest(each)[0]
        )
        config = repository.config(digest_of(manifest["config"]))
        image = build_image(str(reference), chosen or digest, manifest, config)
    return replace(image, other_architectures=others), repository
