"""CUDA's libraries among an image's files: which there are, and which of them a program would load."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..._base.versions import Version, leading_version
from ..cuda.contents import CUDA, CUDNN, Copy, Kernels, OwnDriver
from ..history.evidence import COMPAT_FOLDER
from .file_facts import LOADER_CONFIG, PRIVATE_NAME, stem_of
from .tar import clean_path
from .tree import Tree

# What lies here is not installed, even where an environment's files are links to it.
NOT_INSTALLED = re.compile(r"(?:^|/)(?:\.cache/(?:pip|uv|pdm|bazel|rattler)|\.?uv[_-]cache|archive-v[0-9]|pkgs|stubs)/")
SITE = re.compile(r".*?/(?:site|dist)-packages/")

_RUNTIME = re.compile(r"lib(cudart|cudnn)(?:-[0-9a-f]{8})?\.so\.([0-9]{1,2}(?:\.[0-9]{1,4}){0,3})")
_TOOLKIT_FOLDER = re.compile(r"(?:^|/)cuda-([0-9]{1,2}\.[0-9]{1,2})/")
_PACKAGE = re.compile(
    r"(?:nvidia_|lib)?(cuda_runtime|cuda-cudart|cudatoolkit|cudnn)(?:_cu[0-9]{2})?-([0-9]{1,2}\.[0-9]{1,2})[\w.-]*"
    r"\.(?:dist-info|json)"
)
_COMPAT = re.compile(r"cuda(?:-([0-9]{1,2}\.[0-9]{1,2}))?/compat/libcuda\.so")
# The loader's own folders, and the toolkit's, which NVIDIA's packages add to them.
_SEARCHED = re.compile(r"(?:usr/(?:local/)?)?lib(?:64)?(?:/\w+-linux-gnu)?|usr/local/cuda[^/]*/.*")
_SYSTEM = re.compile(r"usr/local/cuda|usr/lib(?:64)?/|opt/nvidia/")
_MAX_FOUND = 100


def environment_of(path: str) -> str:
    """Return the prefix of the Python environment that holds `path`, or else its folder."""
    return re.split(r"/lib(?:64)?/|/conda-meta/|/targets/", path)[0]


def is_in_system(path: str) -> bool:
    """Say whether a library would go with the base image, as opposed to with an environment or a program."""
    return bool(_SYSTEM.match(path)) and not SITE.match(path)


def installed(tree: Tree, ending: str, pattern: str = "") -> list[str]:
    """Return the installed files whose paths end so, and have the pattern in them."""
    paths = tree.by_name.get(ending.rpartition("/")[2], ())
    found = (path for path in paths if f"/{path}".endswith(f"/{ending}") and not NOT_INSTALLED.search(path))
    return sorted(path for path in found if re.search(pattern, path) and tree.file(path))[:_MAX_FOUND]


def conda_prefixes(tree: Tree) -> tuple[str, ...]:
    """Return the conda environments that have packages of CUDA, each with its last slash."""
    records = (path for name, paths in tree.by_name.items() if name.endswith(".json") for path in paths)
    return tuple(sorted({path.partition("conda-meta/")[0] for path in records if "/conda-meta/" in path})[:_MAX_FOUND])


def kernels_in(tree: Tree, *paths: str) -> Kernels | None:
    """Return the kernels of the first of these files that has any."""
    for path in paths:
        facts = tree.facts(path)
        if facts.get("groups"):
            groups = tuple((tuple(targets), count) for targets, count in facts["groups"])
            return Kernels(f"/{path}", groups, leading_version(facts.get("ptx_isa", "")))
    return None


def steps_of(tree: Tree, path: str, layer_steps: Sequence[int | None]) -> tuple[int, ...]:
    file = tree.file(path)
    step = layer_steps[tree.layer(file)] if file else None
    return () if step is None else (step,)


@dataclass
class Linking:
    """The paths that a program would load, those that lie where it does not look, and the names that are nowhere."""

    found: list[str] = field(default_factory=list)
    astray: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


class Loader:
    """Looks for CUDA's libraries where the dynamic loader would."""

    def __init__(self, tree: Tree, env: Mapping[str, str]) -> None:
        self._tree = tree
        self._conda = conda_prefixes(tree)
        self._folders = [tree.real_path(folder) for _named_by, folder in _search_path(tree, env) if folder]
        self._by_stem: dict[str, list[str]] = {}
        for name in sorted(name for name in tree.by_name if name.startswith("lib")):
            paths = self._by_stem.setdefault(stem_of(name), [])
            paths += installed(tree, name)[: _MAX_FOUND - len(paths)]

    def link(self, binary: str, sonames: Iterable[str], site: str = "") -> Linking:
        """Follow `sonames`, and those that they need in turn. Of several versions of one library, any will do.

        `site` is given for a program that loads NVIDIA's wheels from there by itself.
        """
        linking, seen = Linking(), set()
        waiting = [(list(sonames), self._own_folders(binary))]
        for wanted, folders in waiting:
            for stem in [each for each in dict.fromkeys(map(stem_of, wanted)) if each not in seen]:
                seen.add(stem)
                names = [name for name in wanted if stem_of(name) == stem]
                starts = tuple(f"{name}." for name in names)
                copies = [each for each in self._by_stem.get(stem, ()) if f"{_name(each)}.".startswith(starts)]
                ranks = ((self._rank(path, binary, folders, site), path) for path in copies)
                best = min(((rank, path) for rank, path in ranks if rank is not None), default=None)
                if best:
                    linking.found.append(best[1])
                    needed = self._tree.facts(best[1]).get("needed", [])
                    waiting.append((needed, folders | self._own_folders(best[1])))
                else:
                    linking.astray += copies[:1]
                    linking.missing += [] if copies else names[:1]
        return linking

    def _own_folders(self, binary: str) -> set[str]:
        folder = posixpath.dirname(binary)
        rpath = self._tree.facts(binary).get("rpath", ())
        return {folder, *(self._tree.real_path(clean_path(f"{folder}/{each}")) for each in rpath)}

    def _rank(self, path: str, binary: str, own_folders: set[str], site: str) -> int | None:
        """Return how early the search comes to `path`, if it does."""
        folder = posixpath.dirname(path)
        prefix = f"{environment_of(path)}/"
        if folder in own_folders or PRIVATE_NAME.search(path):
            return 0
        if site and path.startswith((f"{site}nvidia/", f"{site}torch/lib/", f"{site}cusparselt/")):
            return 1
        if prefix in self._conda and binary.startswith(prefix) and not SITE.match(path):
            return 2
        if folder in self._folders:
            return 3 + self._folders.index(folder)
        return 3 + len(self._folders) if _SEARCHED.fullmatch(folder) else None


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _search_path(tree: Tree, env: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the folders that the image adds to the loader's search, each after what names it."""
    folders = [("LD_LIBRARY_PATH", folder) for folder in env.get("LD_LIBRARY_PATH", "").split(":")[:_MAX_FOUND]]
    files = sorted(path for paths in tree.with_facts.values() for path in paths if LOADER_CONFIG.fullmatch(path))
    return folders + [(f"/{path}", each) for path in files[:_MAX_FOUND] for each in tree.facts(path).get("folders", ())]


def runtime_copies(tree: Tree, declared: Version, layer_steps: Sequence[int | None]) -> list[Copy]:
    """Return a copy for each place that has libcudart or libcudnn. `declared` is the image's CUDA_VERSION."""
    packaged, conda = dict(_packaged_versions(tree)), conda_prefixes(tree)
    found: dict[tuple[str, str, int], Copy] = {}
    for match in filter(None, map(_RUNTIME.fullmatch, sorted(tree.by_name))):
        library, named = CUDA if match[1] == "cudart" else CUDNN, leading_version(match[2], 3)
        for path in installed(tree, match[0]):
            place = environment_of(path)
            source = "pip" if SITE.match(path) else "conda" if f"{place}/" in conda else "base"
            folder = _TOOLKIT_FOLDER.search(path)
            clues = (
                # The soname of every CUDA 11 is 11.0, so only a longer name tells the minor.
                named[:2] if len(named) == 3 or (library == CUDA and named < (11,)) else (),
                packaged.get((library, place, named[0]), ()),
                leading_version(folder[1]) if folder and library == CUDA else (),
                declared if (source, library) == ("base", CUDA) else (),
            )
            version = next((clue for clue in clues if clue[:1] == named[:1]), named[:1])
            key = (library, place, named[0])
            if len(found) < _MAX_FOUND and (key not in found or len(version) > len(found[key].version)):
                steps, kernels = steps_of(tree, path, layer_steps), _cudnn_kernels(tree, path)
                found[key] = Copy(library, version, source, f"/{path}", steps=steps, file=f"/{path}", kernels=kernels)
    return list(found.values())


def _cudnn_kernels(tree: Tree, path: str) -> Kernels | None:
    """libcudnn only loads its parts. Every use of it needs this one."""
    parts = (path.replace("libcudnn.so", f"libcudnn_{part}.so") for part in ("ops", "ops_infer"))
    return kernels_in(tree, *parts) if "libcudnn.so" in path else None


def _packaged_versions(tree: Tree) -> Iterator[tuple[tuple[str, str, int], Version]]:
    """pip and conda put a package's version into the name of its record."""
    records = [path.rpartition("/")[0] for path in tree.by_name.get("METADATA", ())]
    records += [path for name, paths in tree.by_name.items() if name.endswith(".json") for path in paths]
    for path in records:
        match = _PACKAGE.fullmatch(_name(path))
        if match:
            version = leading_version(match[2])
            yield (CUDNN if match[1] == "cudnn" else CUDA, environment_of(path), version[0]), version


def compat_in_files(tree: Tree, declared: Version) -> Version | None:
    """Return the release of cuda-compat: () where a later layer deletes it, and None where no layer has one."""
    stored = ((path, _COMPAT.search(path)) for path in tree.stored_drivers)
    releases = ((leading_version(at[1] or "") or declared) if tree.file(path) else () for path, at in stored if at)
    return max(releases, default=None)


def own_driver(tree: Tree, env: Mapping[str, str], compat: Version) -> OwnDriver | None:
    for named_by, folder in _search_path(tree, env):
        if compat and COMPAT_FOLDER.search(folder):
            return OwnDriver(named_by, compat)
        if folder.rstrip("/").endswith("/stubs") and tree.file(f"{folder}/libcuda.so.1"):
            return OwnDriver(named_by)
    return None
