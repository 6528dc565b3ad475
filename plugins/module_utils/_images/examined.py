"""An image with all that was learned of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .cuda.contents import Contents
from .image import Image
from .layers.evidence import read_files
from .layers.reader import Reader
from .layers.scan import Scan
from .layers.tree import Tree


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
