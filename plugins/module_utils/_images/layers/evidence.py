"""An image's GPU contents, from its files. Only its variables and its cuda-compat's branches come from elsewhere."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..._base.text import excerpt
from ..._base.versions import dotted, leading_version
from ..cuda.contents import CUDA, CUDNN, PROGRAM, PYTORCH, Contents, Copy, IdleProgram, RocmBuild, without_variant
from ..cuda.tables import FORWARD_COMPAT_BRANCHES
from ..history.evidence import NOT_LOADED
from ..history.steps import environment
from ..image import Image
from .file_facts import stem_of
from .libraries import (
    Linking,
    Loader,
    compat_in_files,
    environment_of,
    installed,
    is_in_system,
    own_driver,
    runtime_copies,
    steps_of,
)
from .programs import Binaries, Program, find_binaries, find_frameworks
from .tree import Tree

# These have no kernels of their own: they compile some as they run, or leave the work to NVIDIA's libraries.
_WITHOUT_KERNELS = r"/(?:numba_cuda|pycuda|tensorrt\w*|cuda_python)-[^/]+\.dist-info/"
# These use a toolkit's compiler or headers where there is one.
_COMPILING = r"/(?:numba\w*|pycuda|cupy\w*|deepspeed|flashinfer\w*|tilelang)-[^/]+\.dist-info/"
_ONLY_IN_DEVEL = re.compile(r"/lib(?:cupti|nvvm)\.so")
_MAX_NAMED = 10
_MAX_BINARIES_FOLLOWED = 5_000


@dataclass(frozen=True)
class _Linked:
    """A program with what it would load. `runtimes` are the copies of CUDA and cuDNN in the same places."""

    program: Program
    linking: Linking
    runtimes: tuple[Copy, ...]

    @property
    def lacks(self) -> list[str]:
        least = self.program.least_cudnn
        old = any(each.library == CUDNN and each.version[1:] and each.version < least for each in self.runtimes)
        return [*self.linking.missing, *([f"cuDNN {dotted(least)} or newer"] if old else [])]

    @property
    def has_cuda(self) -> bool:
        return self.program.made_for == "cuda" and not (self.program.falls_back and self.lacks)


def read_files(image: Image, tree: Tree, by_history: Contents) -> Contents:
    env, layer_steps = environment(image.env), [layer.step for layer in image.layers]
    declared = leading_version(env.get("CUDA_VERSION", ""))
    loader, runtimes = Loader(tree, env), runtime_copies(tree, declared, layer_steps)
    search_path = [*(word.rpartition("/")[0] for word in image.command[:1]), *env.get("PATH", "").split(":")]

    frameworks = [_link(each, loader, runtimes) for each in find_frameworks(tree)]
    in_use = [each.program for each in _first_on_path(frameworks, search_path) if each.has_cuda]
    binaries = find_binaries(tree, [each.program for each in frameworks], in_use)
    everything = [*frameworks, *_usable_builds([_link(each, loader, runtimes) for each in binaries.programs])]
    deciding = _first_on_path(everything, search_path)
    add_ons = _usable_builds([_link(each, loader, runtimes) for each in binaries.add_ons])

    copies = [
        replace(
            _copy(each),
            steps=steps_of(tree, each.program.file, layer_steps),
            unused="" if each in deciding else "another environment comes first on PATH",
        )
        for each in everything
        if each.has_cuda and (each.program.name or each.program.kernels or each.program.cuda)
    ]
    # With no program to weigh, the runtimes are, unless all that the image shows stays on the CPU.
    unweighed = [
        *installed(tree, "METADATA", _WITHOUT_KERNELS),
        *(each for each in binaries.others if _names(tree, each)),
    ]
    bare = not copies and bool(unweighed or all(each.has_cuda for each in deciding))
    idle = [_idle(each) for each in (*deciding, *add_ons) if each.lacks or each.program.made_for == "cpu"]
    doubts = [doubt for each in deciding if not each.lacks for doubt in _doubts(each, loader, tree)]
    if binaries.too_many:
        doubts.append("The image has too many GPU programs to weigh them all.")
    if not (copies or (bare and runtimes)) and (unweighed or not idle):
        hidden = [*unweighed, *binaries.others, *(each.program.file for each in deciding if each.has_cuda)][:1]
        doubts += [f"/{path} may use the card, in a way that its files do not show." for path in hidden]
    loaded = [*(path for each in everything for path in each.linking.found), *_loaded_besides(tree, loader, binaries)]
    compiling = list(_compiling_with_the_base(tree, everything))

    compat = compat_in_files(tree, declared)
    if compat not in (None, by_history.compat):
        branches = FORWARD_COMPAT_BRANCHES.get(compat or (), ())
        by_history = replace(by_history, compat=compat or (), compat_branches=branches)
    return replace(
        by_history,
        copies=(*_remaining(runtimes, copies, deciding, bare), *copies),
        system_cuda_users=tuple([*filter(is_in_system, loaded), *compiling, *unweighed][:_MAX_NAMED]),
        needs_devel=bool(compiling) or any(is_in_system(path) and _ONLY_IN_DEVEL.search(path) for path in loaded),
        files_read=True,
        unseen=(),
        doubts=tuple(dict.fromkeys(doubts))[:_MAX_NAMED],
        idle=tuple(idle),
        rocm=tuple(
            RocmBuild(program.name, program.amd_targets, f"/{program.file}")
            for program in (each.program for each in deciding)
            if program.made_for == "rocm"
        ),
        extensions=tuple(binaries.extensions),
        own_driver=own_driver(tree, env, by_history.compat),
    )


def _link(program: Program, loader: Loader, runtimes: Sequence[Copy]) -> _Linked:
    linking = loader.link(program.binary or program.file, program.needs, program.site)

    def is_loaded(copy: Copy) -> bool:
        beside = [posixpath.basename(path) for path in linking.found if environment_of(path) == _place(copy)]
        if copy.library == CUDNN:
            return any(stem_of(name) == "libcudnn" and f".so.{copy.version[0]}" in name for name in beside)
        return any(stem_of(name) != "libcudnn" for name in beside) and program.cuda[:1] in ((), copy.version[:1])

    return _Linked(program, linking, tuple(filter(is_loaded, runtimes)))


def _place(copy: Copy) -> str:
    return environment_of(copy.file[1:])


def _names(tree: Tree, path: str) -> list[str]:
    facts = tree.facts(path)
    return [*facts.get("needed", ()), *facts.get("named", ())]


def _usable_builds(programs: Sequence[_Linked]) -> list[_Linked]:
    """Of a program's builds for several CUDAs, leave out those without their libraries, or else all but one."""
    builds: dict[str, list[_Linked]] = {}
    for each in programs:
        builds.setdefault(without_variant(each.program.file), []).append(each)
    return [each for group in builds.values() for each in [each for each in group if not each.lacks] or group[-1:]]


def _first_on_path(programs: Sequence[_Linked], search_path: Sequence[str]) -> list[_Linked]:
    """Of several installs of one package, keep the one that `python` finds, or all where it finds none."""
    folders = [folder.strip("/") for folder in search_path[:100]]

    def rank(linked: _Linked) -> int:
        folder = f"{environment_of(linked.program.file)}/bin"
        return folders.index(folder) if folder in folders else len(folders)

    best = {each.program.title: rank(each) for each in sorted(programs, key=rank, reverse=True)}
    return [each for each in programs if rank(each) == best[each.program.title]]


def _copy(linked: _Linked) -> Copy:
    """Code runs with the newer of the CUDA that built it and the libraries that it loads."""
    program, file = linked.program, f"/{linked.program.file}"
    loaded = (each.version for each in linked.runtimes if each.library == CUDA)
    # PyTorch's wheels pin their libraries.
    version = program.cuda if program.name == PYTORCH and program.cuda[1:] else max([program.cuda, *loaded])
    source = PROGRAM if not program.name else "conda" if "conda" in file else "pip"
    copy = Copy(CUDA, version, source, excerpt(file, 300), file=file, kernels=program.kernels)
    return replace(copy, framework=program.name, release=program.release)


def _remaining(
    runtimes: Sequence[Copy], copies: Sequence[Copy], deciding: Sequence[_Linked], bare: bool
) -> Iterator[Copy]:
    """A program's copy stands for the CUDA that it loads, unless that is older, and so may serve fewer cards."""
    taken = {(_place(copy), copy.version[:1]) for copy in copies if copy.framework}
    for runtime in runtimes:
        users = [each.program for each in deciding if runtime in each.runtimes and each.has_cuda]
        copy = replace(runtime, loaded_by=tuple(dict.fromkeys(each.title for each in users))[:_MAX_NAMED])
        is_older = copy.version[1:] and any(copy.version < each.cuda and each.name != PYTORCH for each in users)
        if copy.library == CUDNN or is_older:
            yield copy
        elif (_place(copy), copy.version[:1]) not in taken:
            yield copy if bare else replace(copy, unused=NOT_LOADED)


def _idle(linked: _Linked) -> IdleProgram:
    program, lacks = linked.program, linked.lacks
    name, file = program.title if program.folder else "The program", f"/{program.file}"
    if not lacks:
        return IdleProgram(f"{name} is built for the CPU alone ({file}).", "Install its CUDA build.", file)
    reason = f"{name} cannot use the card without {' and '.join(lacks[:7])}, which the image lacks ({file})."
    cuda = f"CUDA {dotted(program.cuda[:1])}".rstrip()
    cudnn = " with cuDNN" if any("cudnn" in each.lower() for each in lacks) else ""
    cure = f"Start from an image of {cuda}{cudnn}, or install NVIDIA's wheels for it."
    otherwise = " If it is there for the CPU, install its CPU build." if program.falls_back else ""
    return IdleProgram(reason, cure + otherwise, file, meant_for_gpu=True)


def _doubts(linked: _Linked, loader: Loader, tree: Tree) -> Iterator[str]:
    program = linked.program
    unsure = loader.link(program.binary, program.may_need, program.site)
    for path in [*linked.linking.astray, *unsure.astray][:1]:
        yield (
            f"{program.title} finds /{path} only if the job loads it first or points to it. "
            "To be sure, put the folders of its libraries in the image's LD_LIBRARY_PATH."
        )
    if unsure.missing:
        yield f"{program.title} may load {' and '.join(unsure.missing[:7])}, which the image lacks."
    # JAX does not look into Triton's package, which has a ptxas too.
    if program.name == "JAX" and linked.has_cuda and all("/triton/" in path for path in installed(tree, "ptxas")):
        yield "JAX's wheels compile with ptxas, which the image lacks. Install NVIDIA's nvcc wheel or a devel base."


def _loaded_besides(tree: Tree, loader: Loader, binaries: Binaries) -> Iterator[str]:
    """Yield whatever any binary may load, be it weighed or not, since advice must not take that away."""
    asked: set[tuple[str, str]] = set()
    for path, site in binaries.sites.items():
        for name in _names(tree, path):
            question = (posixpath.dirname(path), name)
            if question not in asked and len(asked) < _MAX_BINARIES_FOLLOWED:
                asked.add(question)
                yield from loader.link(path, [name], site).found


def _compiling_with_the_base(tree: Tree, programs: Sequence[_Linked]) -> Iterator[str]:
    compilers = [*installed(tree, "ptxas"), *installed(tree, "nvcc")]
    if any(map(is_in_system, compilers)):
        yield from installed(tree, "METADATA", _COMPILING)
        for program in (each.program for each in programs if each.has_cuda):
            has_own = any(path.startswith(f"{program.site}nvidia/") for path in compilers)
            if program.name in ("JAX", "TensorFlow") and not has_own:
                yield program.file
