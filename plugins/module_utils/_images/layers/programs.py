"""The programs in an image that use a card: what each was built for, and which libraries it needs."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ..._base.versions import Version, leading_version
from ..cuda.contents import PYTORCH, Kernels, without_variant
from ..cuda.fit import cuda_of_isa
from ..cuda.tables import LIBRARY_VERSIONS, LOADED_BY_FRAMEWORK
from .file_facts import ONNX_INFO, TENSORFLOW_INFO, TORCH_CONFIG, TORCH_HIP, TORCH_VERSION, stem_of
from .libraries import NOT_INSTALLED, SITE, conda_prefixes, installed, kernels_in
from .tree import Tree

_JAX_PLUGIN = re.compile(r"jax_plugins/xla_cuda([0-9]{2})/[^/]+$")
_ROCBLAS_TARGET = re.compile(r"TensileLibrary\w*?_(gfx[0-9a-f]{3,4})\.")
# A program that names one of these cannot do its work without it. NCCL, a profiler or a codec it often can.
_ESSENTIAL = re.compile(r"libcu(?:dart|blas|blasLt|dnn|fft|rand|solver|sparse)\.so|libnvrtc\.so")
# No job needs to be able to run these: NVIDIA's own libraries, which serve every card that their CUDA does,
# a base image's tools and samples, and the plugins that MPI passes over when they do not load.
_NO_PROGRAM = re.compile(
    r"^(?:usr/local/cuda|usr/(?:src|share)/|usr/lib/(?:nvidia|cuda)|opt/(?:nvidia|hpcx|tensorrt|nccl))"
    r"|/(?:targets/\w+-linux|nsight[\w.-]*|ucx|ucc|openmpi[0-9]?|libfabric)/|/__nvcc_\w+$|/libmca_|\.(?:h|py|o)$"
    r"|(?:^|/)lib(?:cu(?:dart|da|blas|dnn|fft|file|pti|rand|solver|sparse|tensor|inj|dss)(?:Lt|Mg|Mp|w|64)?(?:_\w+)?"
    r"|nccl[\w-]*|npp\w*|nv[\w-]+|accinj64)(?:-[0-9a-f]{8})?\.so[^/]*$"
)
# Packages that only a framework calls, and whose files do not show it.
_PARTS = re.compile(r"nvidia\w*|cuda|cusparselt|triton|jax_cuda[0-9]+_plugin|cupy\w+|onnxruntime\w+")
_PYTORCH_EXTENSIONS = re.compile(r"bitsandbytes|flashinfer\w*|transformer_engine\w*|vllm|libmagma.*")
_MAX_BINARIES = 200


@dataclass(frozen=True)
class Program:
    """A framework, if it has a `name`, or else a package or a binary. `made_for` is `cuda`, `rocm` or `cpu`.

    `file` shows what it is, and `binary` is the one that loads its libraries. It cannot use the card without those in
    `needs`, which are sonames or their starts, and may not without those in `may_need`. It has a `site` if it finds
    NVIDIA's wheels there by itself. `falls_back` means that without its libraries it never touches the driver.
    """

    name: str
    folder: str
    file: str
    made_for: str = "cuda"
    cuda: Version = ()
    release: Version = ()
    kernels: Kernels | None = None
    needs: tuple[str, ...] = ()
    may_need: tuple[str, ...] = ()
    binary: str = ""
    site: str = ""
    least_cudnn: Version = ()
    amd_targets: tuple[str, ...] = ()
    falls_back: bool = False

    @property
    def title(self) -> str:
        return self.name or posixpath.basename(self.folder.rstrip("/")) or f"/{self.file}"


@dataclass
class Binaries:
    """The GPU code that is no framework's main library.

    `programs` are weighed. `add_ons` are the main libraries of packages that extend a framework: they must load.
    `extensions` only warn. `others` use CUDA in ways that their files do not show. `sites` has every binary, with the
    folder in which it finds NVIDIA's wheels, if there is one.
    """

    programs: list[Program] = field(default_factory=list)
    add_ons: list[Program] = field(default_factory=list)
    extensions: list[Kernels] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    sites: dict[str, str] = field(default_factory=dict)
    too_many: bool = False


def find_frameworks(tree: Tree) -> list[Program]:
    finders = (_pytorch, _tensorflow, _jax, _onnx_runtime, _by_main_library, _cupy)
    return [found for finder in finders for found in finder(tree)]


def find_binaries(tree: Tree, frameworks: Sequence[Program], in_use: Sequence[Program]) -> Binaries:
    """`in_use` are the frameworks that may use the card. What belongs to any other has no say."""
    found = Binaries()
    mains = {tree.file(each.kernels.file) for each in frameworks if each.kernels}
    sites = (*filter(None, (each.site for each in frameworks)),)
    conda = conda_prefixes(tree)
    for package, paths in _packages(tree, sites).items():
        site, name = posixpath.split(package.rstrip("/"))
        own = [each for each in frameworks if each.folder == package or each.folder.startswith(f"{package}/")]
        own += [each for each in frameworks if each.name == "ONNX Runtime" and package.startswith(each.folder)]
        hosts = own or _hosts(tree, name, paths, [each for each in frameworks if _is_beside(each, package, conda)])
        is_part = bool(own or (package.endswith("/") and _PARTS.fullmatch(name)))
        wheels = f"{site}/" if is_part else _wheels_through_pytorch(tree, name, paths, in_use) or ""
        found.sites.update(dict.fromkeys([] if package.endswith("/cuda/") else paths, wheels))
        main = [] if is_part else _main_files(tree, paths)
        programs = [replace(_binary(tree, path), folder=package, site=wheels) for path in main]
        if not (hosts or is_part):
            found.programs += [each if package.endswith("/") else replace(each, folder="") for each in programs]
            found.others += [] if main else paths
        elif any(each in in_use for each in hosts):
            found.add_ons += [each for each in programs if package.endswith("/")]
        else:
            continue
        optional = (path for path in paths if (hosts or path not in main) and tree.file(path) not in mains)
        found.extensions += filter(None, (kernels_in(tree, path) for path in optional))
    found.too_many = len(found.programs) > _MAX_BINARIES
    for listed in (found.programs, found.add_ons, found.extensions, found.others):
        del listed[_MAX_BINARIES:]
    return found


def _packages(tree: Tree, sites: tuple[str, ...]) -> dict[str, list[str]]:
    """Group the binaries that use CUDA by their Python package's folder. Any other stands alone, under its path."""
    packages: dict[str, list[str]] = {}
    for links in tree.with_facts.values():
        path = min((path for path in links if not NOT_INSTALLED.search(path)), default="")
        if path and tree.facts(path).keys() & {"groups", "needed", "named", "driver"} and not _NO_PROGRAM.search(path):
            match = SITE.match(path)
            site = match[0] if match else next((each for each in sites if path.startswith(each)), "")
            name = path[len(site) :].partition("/")[0].partition(".")[0]
            packages.setdefault(f"{site}{name}/" if site else path, []).append(path)
    return dict(sorted(packages.items()))


def _is_beside(framework: Program, package: str, conda: tuple[str, ...]) -> bool:
    """A binary outside any environment is somebody's own program, whichever framework it is linked to."""
    prefixes = tuple(each for each in conda if framework.file.startswith(each))
    return bool(framework.site) and package.startswith((framework.site, *prefixes))


def _hosts(tree: Tree, name: str, paths: Sequence[str], frameworks: Sequence[Program]) -> list[Program]:
    """Return the frameworks that this package extends."""
    extended = {tree.facts(path).get("extends") for path in paths}
    return [
        each
        for each in frameworks
        if each.name in extended or (each.name == PYTORCH and _PYTORCH_EXTENSIONS.fullmatch(name))
    ]


def _wheels_through_pytorch(tree: Tree, name: str, paths: Sequence[str], in_use: Sequence[Program]) -> str:
    """What is linked to PyTorch, or imports it first as ctranslate2 does, finds the libraries that PyTorch loaded."""
    pytorch = [each for each in in_use if each.name == PYTORCH]
    hosts = pytorch if name == "ctranslate2" else _hosts(tree, name, paths, pytorch)
    beside = [each.site for each in hosts if paths[0].startswith(each.site) or not SITE.match(paths[0])]
    return beside[0] if beside else ""


def _main_files(tree: Tree, paths: Sequence[str]) -> list[str]:
    """Return the file with the most kernels, or else the one that is linked to the least, with its other builds."""

    def weight(path: str) -> tuple[int, int]:
        facts = tree.facts(path)
        return sum(count for _targets, count in facts.get("groups", ())), -len(facts.get("needed", ()))

    main = max((path for path in paths if tree.facts(path).keys() & {"groups", "needed"}), key=weight, default="")
    return [path for path in paths if main and without_variant(path) == without_variant(main)]


def _binary(tree: Tree, path: str) -> Program:
    facts, kernels = tree.facts(path), kernels_in(tree, path)
    linked = facts.get("needed", [])
    named = [name for name in facts.get("named", ()) if _ESSENTIAL.match(name)]
    # Compiling at run time is often one way among others, and a bare name does not tell which version is meant.
    sure = [name for name in named if not name.endswith(".so") and not name.startswith("libnvrtc")]
    unsure = [name for name in named if stem_of(name) not in map(stem_of, sure)]
    runtimes = (re.fullmatch(r"libcu(?:dart|blas|blasLt)(?:-\w+)?\.so\.([0-9]+).*", name) for name in (*linked, *sure))
    majors = {int(match[1]) for match in runtimes if match}
    cuda = leading_version(facts.get("compiler", "")) or (tuple(majors) if len(majors) == 1 else ())
    by_ptx = cuda_of_isa(kernels.ptx_isa) if kernels else ()
    cuda = by_ptx if len(cuda) < 2 and by_ptx and cuda in ((), by_ptx[:1]) else cuda
    return Program("", "", path, "cuda", cuda, (), kernels, (*linked, *sure), tuple(unsure), binary=path)


def _loaded_by(framework: str, cuda: Version, cudnn: str = "") -> tuple[str, ...]:
    """Return the sonames that a framework puts together as it runs, so that its files do not show them."""
    versions = {"cudnn": cudnn, **LIBRARY_VERSIONS.get(cuda[0], {})}
    return tuple(f"lib{name}.so.{versions.get(name, cuda[0])}".rstrip(".") for name in LOADED_BY_FRAMEWORK[framework])


def _least_cudnn(tree: Tree, site: str, package: str) -> Version:
    records = installed(tree, "METADATA", rf"^{re.escape(site)}{package}-[^/]+/METADATA")
    return leading_version(tree.facts(records[0]).get("least_cudnn", "")) if records else ()


def _pytorch(tree: Tree) -> Iterator[Program]:
    for path in installed(tree, TORCH_VERSION):
        site, facts = path.removesuffix(TORCH_VERSION), tree.facts(path)
        if "__version__" not in facts:
            continue
        found = Program(PYTORCH, f"{site}torch/", path, "cpu", site=site)
        release, cuda = leading_version(facts["__version__"], 3), leading_version(facts.get("cuda", ""))
        if facts.get("hip"):
            # Newer builds compress their bundles, which hides the targets. The rocBLAS beside them names its own.
            hip = site + TORCH_HIP
            names = (name for name, paths in tree.by_name.items() if paths[0].startswith(found.folder))
            tuned = sorted({match[1] for match in map(_ROCBLAS_TARGET.match, names) if match})
            targets = tuple(tree.facts(hip).get("amd_targets") or tuned)
            found = replace(found, file=hip if tree.file(hip) else path, made_for="rocm", amd_targets=targets)
        elif cuda:
            parts = [f"{site}torch/lib/libtorch_{part}.so" for part in ("cuda", "cpu", "global_deps", "nvshmem")]
            needs = tuple(dict.fromkeys(name for part in parts for name in tree.facts(part).get("needed", ())))
            kernels = kernels_in(tree, parts[0], site + TORCH_CONFIG)
            found = replace(
                found, made_for="cuda", cuda=cuda, release=release, kernels=kernels, needs=needs, binary=parts[0]
            )
        yield found


def _tensorflow(tree: Tree) -> Iterator[Program]:
    for path in installed(tree, TENSORFLOW_INFO):
        site, facts = path.removesuffix(TENSORFLOW_INFO), tree.facts(path)
        found = Program("TensorFlow", f"{site}tensorflow/", path, "cpu", site=site)
        cuda = leading_version(facts.get("cuda_version", ""))
        if facts.get("is_rocm_build") == "True":
            found = replace(found, made_for="rocm")
        elif facts.get("is_cuda_build") != "False" and cuda:
            found = replace(
                found,
                made_for="cuda",
                cuda=cuda,
                kernels=kernels_in(tree, path, f"{found.folder}libtensorflow_cc.so.2"),
                needs=_loaded_by(found.name, cuda, facts.get("cudnn_version", "").partition(".")[0]),
                least_cudnn=_least_cudnn(tree, site, "tensorflow"),
                falls_back=True,
            )
        yield found


def _jax(tree: Tree) -> Iterator[Program]:
    sites = set()
    for path in installed(tree, "xla_cuda_plugin.so"):
        if match := _JAX_PLUGIN.search(path):
            site, cuda = path[: match.start()], (int(match[1]),)
            sites.add(site)
            cudnn = _least_cudnn(tree, site, f"jax_cuda{match[1]}_plugin")
            needs = _loaded_by("JAX", cuda, str(cudnn[0]) if cudnn else "")
            found = Program("JAX", f"{site}jax_plugins/", path, "cuda", cuda, (), kernels_in(tree, path), needs)
            yield replace(found, site=site, least_cudnn=cudnn)
    for path in installed(tree, "jaxlib/version.py"):
        site = path.removesuffix("jaxlib/version.py")
        # Before the plugins, a CUDA build of jaxlib had these modules itself.
        modules = (f"{site}jaxlib/cuda/{name}.so" for name in ("_linalg", "_prng", "_solver"))
        if old := next(filter(tree.file, modules), None):
            found = replace(_binary(tree, old), name="JAX", folder=f"{site}jaxlib/", site=site)
            yield replace(found, cuda=found.cuda[:1], needs=_loaded_by("JAX", found.cuda) if found.cuda else ())
        elif site not in sites:
            yield Program("JAX", f"{site}jaxlib/", path, "cpu", site=site)


def _onnx_runtime(tree: Tree) -> Iterator[Program]:
    """It finds NVIDIA's wheels only if the job asks it to, so it has no `site`."""
    providers = installed(tree, "libonnxruntime_providers_cuda.so")
    for path in providers:
        found = replace(_binary(tree, path), name="ONNX Runtime", folder=path.rpartition("capi/")[0] or path)
        stated = tree.facts(found.folder + ONNX_INFO.partition("/")[2]).get("cuda_version", "")
        yield replace(found, cuda=leading_version(stated) or found.cuda)
    for path in [] if providers else installed(tree, ONNX_INFO):
        yield Program("ONNX Runtime", path.rpartition("capi/")[0], path, "cpu")


def _by_main_library(tree: Tree) -> Iterator[Program]:
    for name, ending in (
        ("vLLM", "vllm/_C.abi3.so"),
        ("PaddlePaddle", "paddle/libs/libphi_gpu.so"),
        ("PaddlePaddle", "paddle/base/libpaddle.so"),
    ):
        for path in installed(tree, ending):
            site, found = path.removesuffix(ending), _binary(tree, path)
            beside = leading_version(tree.facts(site + TORCH_VERSION).get("cuda", "")) if name == "vLLM" else ()
            cuda = beside if beside and found.cuda[:1] in ((), beside[:1]) else found.cuda
            if found.kernels:
                yield replace(found, name=name, folder=f"{site}{ending.partition('/')[0]}/", cuda=cuda, site=site)


def _cupy(tree: Tree) -> Iterator[Program]:
    """It compiles nearly all of its kernels as it runs, so only its CUDA counts. From 14 on it finds wheels."""
    for path in installed(tree, "METADATA", r"cupy_cuda[0-9]{2}"):
        site, _name, record = path.rpartition("cupy_cuda")
        cuda, release = (
            (int(record[:2]),) if record[:2].isdecimal() else (0,),
            leading_version(record.partition("-")[2]),
        )
        found = Program("CuPy", f"{site}cupy/", path, "cuda", cuda, release, needs=_loaded_by("CuPy", cuda))
        yield replace(found, site=site if release >= (14,) else "")
