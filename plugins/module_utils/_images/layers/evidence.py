"""An image's GPU contents, from its files. Only its variables and its cuda-compat's branches come from elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._base.text import excerpt
from ..._base.versions import Version, dotted, leading_version
from ..cuda.contents import CUDA, CUDNN, PROGRAM, PYTORCH, Contents, Copy, IdleProgram, RocmBuild
from ..cuda.tables import FORWARD_COMPAT_BRANCHES
from ..history.evidence import NOT_LOADED
from ..history.steps import environment
from ..image import Image
from .libraries import NOT_INSTALLED, compat_in_files, environment_of, own_driver, runtime_copies, steps_of
from .programs import Found, find_frameworks, other_binaries
from .tree import Tree


def read_files(image: Image, tree: Tree, by_history: Contents) -> Contents:
    env, layer_steps = environment(image.env), [layer.step for layer in image.layers]
    declared = leading_version(env.get("CUDA_VERSION", ""))
    libraries = _Libraries(tree, runtime_copies(tree, declared, layer_steps))
    frameworks = find_frameworks(tree)
    search_path = [*(word.rpartition("/")[0] for word in image.command[:1]), *env.get("PATH", "").split(":")]
    active = _first_on_path(frameworks, search_path)
    # PyTorch's extensions are of no use without it, whichever build it is.
    has_framework = any(each.name == PYTORCH or libraries.is_for_cuda(each) for each in active)
    binaries = other_binaries(tree, frameworks, active, has_framework)
    deciding = [*active, *binaries.programs]

    copies = [
        replace(
            _copy(found, libraries.loaded_by(found)),
            steps=steps_of(tree, found.file, layer_steps),
            unused="" if found in deciding else "another environment comes first on PATH",
        )
        for found in (*frameworks, *binaries.programs)
        if libraries.is_for_cuda(found)
    ]
    users = [found.name or f"/{found.file}" for found in deciding if found.needs and not libraries.own(found)]
    loaded = not (copies or (deciding and not binaries.loaders))
    compat = compat_in_files(tree, declared)
    if compat not in (None, by_history.compat):
        by_history = replace(
            by_history, compat=compat or (), compat_branches=FORWARD_COMPAT_BRANCHES.get(compat or (), ())
        )
    return replace(
        by_history,
        copies=(*_remaining(libraries.runtimes, copies, loaded), *copies),
        system_cuda_users=tuple(dict.fromkeys([*users, *binaries.need_the_base, *binaries.loaders[:10]])),
        files_read=True,
        unseen=(),
        idle=tuple(
            _idle(each, lacks) for each in deciding if (lacks := libraries.missing(each)) or each.made_for == "cpu"
        ),
        rocm=tuple(
            RocmBuild(each.name, each.amd_targets, f"/{each.file}") for each in active if each.made_for == "rocm"
        ),
        extensions=tuple(binaries.extensions),
        own_driver=own_driver(tree, env, by_history.compat),
    )


class _Libraries:
    """CUDA's libraries, as a framework finds them."""

    def __init__(self, tree: Tree, runtimes: Sequence[Copy]) -> None:
        self.runtimes = runtimes
        named = ((name, paths) for name, paths in tree.by_name.items() if name.startswith("libcu"))
        self._names = "".join(f" {name}." for name, paths in named if not all(map(NOT_INSTALLED.search, paths)))

    def _of_major(self, found: Found) -> list[Copy]:
        return [each for each in self.runtimes if each.library == CUDA and found.cuda[:1] in ((), each.version[:1])]

    def own(self, found: Found) -> list[Copy]:
        return [each for each in self._of_major(found) if _place(each) == environment_of(found.file)]

    def loaded_by(self, found: Found) -> Version:
        return max((each.version for each in self.own(found) or self._of_major(found)), default=())

    def missing(self, found: Found) -> list[str]:
        """A library anywhere in the image counts, since a program may find it in ways that its files do not show."""
        cudnn = [] if found.cudnn is None or self.own(found) else [f"libcudnn.so.{found.cudnn}".rstrip(".")]
        return [need for need in (*found.needs, *cudnn) if f" {need}." not in self._names]

    def is_for_cuda(self, found: Found) -> bool:
        return found.made_for == "cuda" and not (found.by_default and self.missing(found))


def _place(copy: Copy) -> str:
    return environment_of(copy.file[1:])


def _remaining(runtimes: Sequence[Copy], copies: Sequence[Copy], loaded: bool) -> list[Copy]:
    """A framework's copy stands for the CUDA of its environment, and for any other that it loads."""
    taken = {(_place(copy), copy.version[:1]) for copy in copies if copy.framework}
    return [
        each if loaded or each.library == CUDNN else replace(each, unused=NOT_LOADED)
        for each in runtimes
        if each.library == CUDNN or (_place(each), each.version[:1]) not in taken
    ]


def _first_on_path(frameworks: Sequence[Found], search_path: Sequence[str]) -> list[Found]:
    """Of several installs of one framework, keep the one that `python` finds, or all where it finds none."""
    folders = [folder.strip("/") for folder in search_path[:100]]

    def rank(found: Found) -> int:
        folder = f"{environment_of(found.file)}/bin"
        return folders.index(folder) if folder in folders else len(folders)

    best = {found.name: rank(found) for found in sorted(frameworks, key=rank, reverse=True)}
    return [found for found in frameworks if rank(found) == best[found.name]]


def _idle(found: Found, missing: Sequence[str]) -> IdleProgram:
    name, file = found.name or "The program", f"/{found.file}"
    if not missing:
        return IdleProgram(f"{name} is built for the CPU alone ({file}).", "Install its CUDA build.", file)
    reason = f"{name} cannot use the card without {' and '.join(missing[:6])}, which the image lacks ({file})."
    cudnn = " with cuDNN" if any("cudnn" in name for name in missing) else ""
    cure = f"Start from an image of CUDA {dotted(found.cuda[:1])}{cudnn}, or install NVIDIA's wheels for it."
    return IdleProgram(reason, cure, file, meant_for_gpu=not found.by_default)


def _copy(found: Found, loaded: Version) -> Copy:
    """Code runs with the newer of the CUDA that built it and the libraries that it loads."""
    # PyTorch's wheels pin their libraries, and a program that needs none has them linked in.
    fixed = len(found.cuda) == 2 and (found.name == PYTORCH or not found.needs)
    source = PROGRAM if not found.name else "conda" if "conda" in found.file else "pip"
    copy = Copy(CUDA, found.cuda if fixed else max(found.cuda, loaded), source, excerpt(f"/{found.file}", 300))
    return replace(copy, framework=found.name, release=found.release, file=f"/{found.file}", kernels=found.kernels)
