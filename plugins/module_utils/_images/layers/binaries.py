"""The GPU code in an image that is no framework's main library."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..cuda.contents import Kernels
from ..cuda.kernels import cuda_of_isa
from .frameworks import Found, kernels_in, linked_cuda, needed_by
from .libraries import NOT_INSTALLED, SITE, installed
from .tree import Tree

# Tools, samples and libraries that come with a base image, and that no job needs to be able to run.
_OF_THE_BASE = re.compile(r"usr/local/cuda|usr/(?:lib|src|share)/|opt/(?:nvidia|hpcx|tensorrt|nccl)")
# These compile their kernels as they run, or leave the work to NVIDIA's libraries.
_WITHOUT_KERNELS = r"/(?:numba_cuda|pycuda|tensorrt\w*|cuda_python)-[^/]+\.dist-info/"
_MAX_BINARIES = 200


@dataclass
class Binaries:
    """`programs` decide the verdict, and `extensions` only warn. `loaders` use CUDA with no kernels of their own."""

    programs: list[Found] = field(default_factory=list)
    extensions: list[Kernels] = field(default_factory=list)
    loaders: list[str] = field(default_factory=list)
    need_the_base: list[str] = field(default_factory=list)


def other_binaries(tree: Tree, frameworks: Sequence[Found], active: Sequence[Found], has_framework: bool) -> Binaries:
    """Where no framework uses the card, a package with kernels of its own is what does, and counts as a program."""
    decided = {found.kernels.file for found in frameworks if found.kernels}
    folders = tuple(found.folder for found in frameworks)
    sites = tuple(f"{site}/" for folder in folders if (site := posixpath.dirname(folder.rstrip("/"))))
    passed_over = tuple(found.folder for found in frameworks if found not in active or found.by_default)
    found = Binaries(loaders=installed(tree, "METADATA", _WITHOUT_KERNELS))
    for path in _candidates(tree):
        kernels = kernels_in(tree, path)
        if any(_only_in_base(tree, name) for name in needed_by(tree, path)):
            found.need_the_base.append(path)
        if f"/{path}" in decided or path.startswith(passed_over):
            continue
        in_package = SITE.match(path) or path.startswith(sites) or "conda/" in path
        if kernels is None:
            found.loaders += [] if in_package and has_framework else [path]
        elif path.startswith(folders) or (in_package and has_framework):
            found.extensions.append(kernels)
        else:
            cuda, by_ptx = linked_cuda(tree, path), cuda_of_isa(kernels.ptx_isa)
            cuda = by_ptx if len(cuda) < 2 and cuda in ((), by_ptx[:1]) else cuda
            found.programs.append(Found("", path, path, "cuda", cuda, (), kernels, needed_by(tree, path)))
    del found.programs[_MAX_BINARIES:], found.extensions[_MAX_BINARIES:], found.need_the_base[_MAX_BINARIES:]
    return found


def _candidates(tree: Tree) -> Iterator[str]:
    for blob in tree.blobs:
        facts = blob.entry.facts or {}
        if "groups" in facts or "needed" in facts:
            path = min((path for path in blob.paths if not NOT_INSTALLED.search(path)), default=".o")
            if not (path.endswith((".h", ".py", ".o")) or "-packages/nvidia/" in path or _is_of_the_base(path)):
                yield path


def _is_of_the_base(path: str) -> bool:
    return bool(_OF_THE_BASE.match(path)) and not SITE.match(path)


def _only_in_base(tree: Tree, soname: str) -> bool:
    return soname in tree.by_name and all(map(_is_of_the_base, tree.by_name[soname]))
