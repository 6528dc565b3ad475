"""The copies of CUDA and cuDNN among an image's files, and the environments that they belong to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from ..._base.versions import Version, leading_version
from ..cuda.contents import CUDA, CUDNN, Copy, OwnDriver
from ..history.evidence import COMPAT_FOLDER
from .file_facts import LOADER_CONFIG
from .tree import Tree

# What lies here is not installed, even where an environment's files are links to it.
NOT_INSTALLED = re.compile(r"(?:^|/)(?:\.cache/(?:pip|uv|pdm|bazel|rattler)|\.?uv[_-]cache|archive-v[0-9]|pkgs|stubs)/")
SITE = re.compile(r".*?/(?:site|dist)-packages/")

_RUNTIME = re.compile(r"lib(cudart|cudnn)(?:-[0-9a-f]{8})?\.so\.([0-9]{1,2}(?:\.[0-9]{1,4}){0,3})")
_TOOLKIT_FOLDER = re.compile(r"(?:^|/)cuda-([0-9]{1,2}\.[0-9]{1,2})/")
_PACKAGE = re.compile(
    r"(?:nvidia_)?(cuda_runtime|cuda-cudart|cudatoolkit|cudnn)(?:_cu[0-9]{2})?-([0-9]{1,2}\.[0-9]{1,2})[\w.-]*"
    r"\.(?:dist-info|json)"
)
_COMPAT = re.compile(r"cuda(?:-([0-9]{1,2}\.[0-9]{1,2}))?/compat/")
_MAX_FOUND = 100


def environment_of(path: str) -> str:
    """Return the prefix of the Python environment that holds `path`, or else its folder."""
    return re.split(r"/lib(?:64)?/|/conda-meta/|/targets/", path)[0]


def installed(tree: Tree, ending: str, pattern: str = "") -> list[str]:
    """Return the installed files whose paths end so, and have the pattern in them."""
    paths = tree.by_name.get(ending.rpartition("/")[2], ())
    found = (path for path in paths if f"/{path}".endswith(f"/{ending}") and not NOT_INSTALLED.search(path))
    return sorted(path for path in found if re.search(pattern, path) and tree.file(path))[:_MAX_FOUND]


def steps_of(tree: Tree, path: str, layer_steps: Sequence[int | None]) -> tuple[int, ...]:
    blob = tree.file(path)
    step = layer_steps[blob.layer] if blob else None
    return () if step is None else (step,)


def runtime_copies(tree: Tree, declared: Version, layer_steps: Sequence[int | None]) -> list[Copy]:
    """Return a copy for each place that has libcudart or libcudnn. `declared` is the image's CUDA_VERSION."""
    packaged = dict(_packaged_versions(tree))
    conda = {environment_of(path) for place in tree.by_name.values() for path in place if "/conda-meta/" in path}
    found: dict[tuple[str, str, int], Copy] = {}
    for match in filter(None, map(_RUNTIME.fullmatch, sorted(tree.by_name))):
        library, named = CUDA if match[1] == "cudart" else CUDNN, leading_version(match[2], 3)
        for path in installed(tree, match[0]):
            place = environment_of(path)
            source = "pip" if SITE.match(path) else "conda" if place in conda else "base"
            folder = _TOOLKIT_FOLDER.search(path)
            clues = (
                # The soname of every CUDA 11 is 11.0, so only a longer name tells the minor.
                named[:2] if len(named) == 3 or named < (11,) else (),
                packaged.get((library, place, named[0]), ()),
                leading_version(folder[1]) if folder else (),
                declared if (source, library) == ("base", CUDA) else (),
            )
            version = next((clue for clue in clues if clue[:1] == named[:1]), named[:1])
            key = (library, place, named[0])
            if len(found) < _MAX_FOUND and (key not in found or len(version) > len(found[key].version)):
                steps = steps_of(tree, path, layer_steps)
                found[key] = Copy(library, version, source, f"/{path}", steps=steps, file=f"/{path}")
    return list(found.values())


def _packaged_versions(tree: Tree) -> Iterator[tuple[tuple[str, str, int], Version]]:
    """pip and conda put a package's version into the name of its record."""
    records = [path.rpartition("/")[0] for path in tree.by_name.get("METADATA", ())]
    records += [path for name, paths in tree.by_name.items() if name.startswith("cud") for path in paths]
    for path in records:
        match = _PACKAGE.fullmatch(path.rpartition("/")[2])
        if match:
            version = leading_version(match[2])
            yield (CUDNN if match[1] == "cudnn" else CUDA, environment_of(path), version[0]), version


def compat_in_files(tree: Tree, declared: Version) -> Version | None:
    """Return the release of cuda-compat: () where a later layer deletes it, and None where no layer has one."""
    found: Version | None = None
    for blob in tree.blobs:
        match = "/compat/" in blob.entry.path and "/libcuda.so" in blob.entry.path and _COMPAT.search(blob.entry.path)
        if match:
            found = max(found or (), (leading_version(match[1] or "") or declared) if blob.paths else ())
    return found


def own_driver(tree: Tree, env: Mapping[str, str], compat: Version) -> OwnDriver | None:
    folders = [("LD_LIBRARY_PATH", folder) for folder in env.get("LD_LIBRARY_PATH", "").split(":")[:_MAX_FOUND]]
    for blob in tree.blobs:
        if blob.paths and blob.entry.facts and LOADER_CONFIG.fullmatch(blob.entry.path):
            folders += [(f"/{blob.entry.path}", folder) for folder in blob.entry.facts.get("folders", ())]
    for named_by, folder in folders:
        if compat and COMPAT_FOLDER.search(folder):
            return OwnDriver(named_by, compat)
        if folder.rstrip("/").endswith("/stubs") and tree.file(f"{folder}/libcuda.so.1"):
            return OwnDriver(named_by)
    return None
