"""The programs in an image that use a card: what each was built for, and which libraries it needs."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..._base.versions import Version, leading_version
from ..cuda.contents import PYTORCH, Kernels
from ..cuda.fit import cuda_of_isa
from .file_facts import ONNX_INFO, TENSORFLOW_INFO, TORCH_CONFIG, TORCH_HIP, TORCH_VERSION
from .libraries import NOT_INSTALLED, SITE, installed
from .tree import Tree

_JAX_PLUGIN = re.compile(r"jax_plugins/xla_cuda([0-9]{2})/[^/]+$")
_ROCBLAS_TARGET = re.compile(r"TensileLibrary\w*?_(gfx[0-9a-f]{3,4})\.")


@dataclass(frozen=True)
class Found:
    """One installed framework, in `folder`. `made_for` is `cuda`, `rocm` or `cpu`.

    `needs` are the sonames, or their starts, without which it stays on the CPU. `by_default` means that its plain
    package has GPU code too, so that having it shows no wish for a GPU.
    """

    name: str
    folder: str
    file: str
    made_for: str = "cuda"
    cuda: Version = ()
    release: Version = ()
    kernels: Kernels | None = None
    needs: tuple[str, ...] = ()
    cudnn: str | None = None
    amd_targets: tuple[str, ...] = ()
    by_default: bool = False


def kernels_in(tree: Tree, *paths: str) -> Kernels | None:
    """Return the kernels of the first of these files that has any."""
    for path in paths:
        facts = tree.facts(path)
        if facts.get("groups"):
            groups = tuple((tuple(targets), count) for targets, count in facts["groups"])
            return Kernels(f"/{path}", groups, leading_version(facts.get("ptx_isa", "")))
    return None


def linked_cuda(tree: Tree, path: str) -> Version:
    """Return as much of the CUDA that a binary was built with as it shows."""
    facts = tree.facts(path)
    sonames = (
        re.fullmatch(r"libcu(?:dart|blas|blasLt)(?:-\w+)?\.so\.([0-9]+).*", name) for name in needed_by(tree, path)
    )
    return leading_version(facts.get("compiler", "")) or next(((int(match[1]),) for match in sonames if match), ())


def needed_by(tree: Tree, path: str) -> tuple[str, ...]:
    return tuple(tree.facts(path).get("needed", ()))


def find_frameworks(tree: Tree) -> list[Found]:
    finders = (_pytorch, _tensorflow, _jax, _onnx_runtime, _by_main_library)
    return [found for finder in finders for found in finder(tree)]


def _pytorch(tree: Tree) -> Iterator[Found]:
    for path in installed(tree, TORCH_VERSION):
        site, facts = path.removesuffix(TORCH_VERSION), tree.facts(path)
        if "__version__" not in facts:
            continue
        folder, main = f"{site}torch/", f"{site}torch/lib/libtorch_cuda.so"
        release, cuda = leading_version(facts["__version__"], 3), leading_version(facts.get("cuda", ""))
        if facts.get("hip"):
            # Newer builds compress their bundles, which hides the targets. The rocBLAS beside them names its own.
            hip = site + TORCH_HIP
            tuned = (_ROCBLAS_TARGET.match(name) for name, at in tree.by_name.items() if at[0].startswith(folder))
            targets = tree.facts(hip).get("amd_targets") or sorted({match[1] for match in tuned if match})
            yield Found(PYTORCH, folder, hip if tree.file(hip) else path, "rocm", amd_targets=tuple(targets))
        elif cuda:
            kernels = kernels_in(tree, main, site + TORCH_CONFIG)
            yield Found(PYTORCH, folder, path, "cuda", cuda, release, kernels, needed_by(tree, main))
        else:
            yield Found(PYTORCH, folder, path, "cpu")


def _tensorflow(tree: Tree) -> Iterator[Found]:
    for path in installed(tree, TENSORFLOW_INFO):
        folder, facts = f"{path.removesuffix(TENSORFLOW_INFO)}tensorflow/", tree.facts(path)
        cuda = leading_version(facts.get("cuda_version", ""))
        if facts.get("is_rocm_build") == "True":
            yield Found("TensorFlow", folder, path, "rocm")
        elif facts.get("is_cuda_build") == "False" or not cuda:
            yield Found("TensorFlow", folder, path, "cpu")
        else:
            kernels = kernels_in(tree, path, f"{folder}libtensorflow_cc.so.2")
            needs, cudnn = (f"libcudart.so.{cuda[0]}",), facts.get("cudnn_version", "").partition(".")[0]
            yield Found("TensorFlow", folder, path, "cuda", cuda, (), kernels, needs, cudnn, by_default=True)


def _jax(tree: Tree) -> Iterator[Found]:
    sites = set()
    for path in installed(tree, "xla_cuda_plugin.so"):
        match = _JAX_PLUGIN.search(path)
        if match:
            sites.add(path[: match.start()])
            folder, needs = path[: path.rindex("/") + 1], (f"libcudart.so.{match[1]}",)
            yield Found("JAX", folder, path, "cuda", (int(match[1]),), (), kernels_in(tree, path), needs, "")
    for path in installed(tree, "jaxlib/version.py"):
        folder = path.removesuffix("version.py")
        # Before the plugins, a CUDA build of jaxlib had this folder's modules itself.
        old = next(filter(tree.file, (f"{folder}cuda/{name}.so" for name in ("_linalg", "_prng", "_solver"))), None)
        if old:
            yield Found("JAX", folder, old, "cuda", linked_cuda(tree, old), (), kernels_in(tree, old))
        elif folder.removesuffix("jaxlib/") not in sites:
            yield Found("JAX", folder, path, "cpu")


def _onnx_runtime(tree: Tree) -> Iterator[Found]:
    providers = installed(tree, "libonnxruntime_providers_cuda.so")
    for path in providers:
        folder = path[: path.rindex("/") + 1] if "/" in path else path
        stated = tree.facts(folder + ONNX_INFO.rpartition("/")[2]).get("cuda_version", "")
        cuda = leading_version(stated) or linked_cuda(tree, path)
        yield Found("ONNX Runtime", folder, path, "cuda", cuda, (), kernels_in(tree, path), needed_by(tree, path))
    for path in [] if providers else installed(tree, ONNX_INFO):
        yield Found("ONNX Runtime", path.removesuffix(ONNX_INFO) + "onnxruntime/", path, "cpu")


def _by_main_library(tree: Tree) -> Iterator[Found]:
    for name, ending in (
        ("vLLM", "vllm/_C.abi3.so"),
        ("PaddlePaddle", "paddle/libs/libphi_gpu.so"),
        ("PaddlePaddle", "paddle/base/libpaddle.so"),
    ):
        for path in installed(tree, ending):
            site, kernels = path.removesuffix(ending), kernels_in(tree, path)
            beside = leading_version(tree.facts(site + TORCH_VERSION).get("cuda", "")) if name == "vLLM" else ()
            linked = linked_cuda(tree, path)
            if kernels:
                cuda = beside if linked in ((), beside[:1]) else linked
                yield Found(
                    name, f"{site}{ending.partition('/')[0]}/", path, "cuda", cuda, (), kernels, needed_by(tree, path)
                )
    # CuPy compiles nearly all of its kernels as it runs, so only its CUDA counts.
    for path in installed(tree, "METADATA", r"cupy_cuda[0-9]{2}"):
        site, _name, record = path.rpartition("cupy_cuda")
        needs = (f"libcudart.so.{record[:2]}",)
        yield Found("CuPy", f"{site}cupy", path, "cuda", leading_version(record[:2]), needs=needs)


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
