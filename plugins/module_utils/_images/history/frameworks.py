"""The CUDA and cuDNN that pip and conda bring, followed through installs and removals."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..._base.versions import Version, dotted, leading_version
from ..cuda.contents import CUDA, CUDNN, PYTORCH, Copy
from ..cuda.tables import FRAMEWORK_CUDA, PYTORCH_BUILDS, PYTORCH_ON_PYPI
from .steps import BuildStep, Install, Package, starting_environment

FRAMEWORKS = {
    "jax": "JAX",
    "onnxruntime-gpu": "ONNX Runtime",
    "paddlepaddle-gpu": "PaddlePaddle",
    "pytorch": PYTORCH,
    "tensorflow": "TensorFlow",
    "tensorflow-gpu": "TensorFlow",
    "torch": PYTORCH,
}
_PULLS_PYTORCH = frozenset({"torchaudio", "torchvision", "vllm", "xformers"})
_CONDA_CUDA = frozenset(
    {"cuda", "cuda-cudart", "cuda-runtime", "cuda-toolkit", "cuda-version", "cudatoolkit", "pytorch-cuda"}
)
_BUILD_TAG = re.compile(r"(?<![a-z])cu(?:da)?-?(?:([0-9]{1,2})\.([0-9]{1,2})|(1[0-9]|[89])([0-9]))(?![0-9])")
_NO_CUDA_BUILD = re.compile(r"(?<![a-z])(?:cpu|rocm|xpu)")
_JAX_EXTRA = re.compile(r"cuda([0-9]{2})?(-pip|-local)?")
_RUNTIME_WHEEL = re.compile(r"nvidia-cuda-runtime(?:-cu([0-9]{2}))?")

_PYTHON_ENVIRONMENT = re.compile(r"conda|mamba|venv|site-packages|dist-packages")
_REINSTALLING = frozenset({"-U", "--upgrade", "--force-reinstall", "--reinstall", "-I", "--ignore-installed"})


@dataclass(frozen=True)
class Build:
    """A framework's build, or bare libraries where `framework` is empty.

    For `cuda` and `cudnn`, None means that it brings none, and () one of a version that history does not show.
    `made_for` is `cpu`, `rocm` or `xpu` for a build without CUDA.
    """

    framework: str
    evidence: str
    cuda: Version | None = None
    cudnn: Version | None = None
    stated: bool = False
    release: Version = ()
    uses_system_cuda: bool = False
    made_for: str = ""


def build_tag(text: str) -> Version:
    """Return the CUDA that a tag such as `cu126`, `cuda129_` or `cuda-12.1` names, or ()."""
    match = _BUILD_TAG.search(text)
    return tuple(int(part) for part in match.groups() if part) if match else ()


def pytorch_cudnn(release: Version) -> Version:
    return PYTORCH_ON_PYPI.get(release[:2], ((), ()))[1]


def builds_in(install: Install, x86: bool) -> Iterator[Build]:
    if install.manager == "conda":
        yield from _conda_builds(install)
    elif install.manager == "pip":
        names = {package.name for package in install.packages}
        if "torch" not in names and names & _PULLS_PYTORCH and "--no-deps" not in install.options:
            yield _pytorch_wheel(Package("torch"), install, x86, f"{min(names & _PULLS_PYTORCH)} depends on torch")
        yield from filter(None, (_wheel(package, install, x86) for package in install.packages))


def _installs(package: Package) -> str:
    extras = f"[{','.join(package.extras)}]" if package.extras else ""
    return f"installs {package.name}{extras} {dotted(package.pinned(3))}".rstrip()


def _wheel(package: Package, install: Install, x86: bool) -> Build | None:
    evidence = _installs(package)
    framework = FRAMEWORKS.get(package.name)
    runtime = _RUNTIME_WHEEL.fullmatch(package.name)
    if package.name == "torch":
        return _pytorch_wheel(package, install, x86, evidence)
    if package.name == "jax":
        return _jax_wheel(package, evidence)
    if framework in FRAMEWORK_CUDA:
        return _wheel_with_extras(framework, package, evidence)
    if framework == "PaddlePaddle":
        tag = build_tag(f"{install.index} {install.extra_indexes}")
        if tag and package.pinned()[:1] != (2,):
            return Build(framework, f"{evidence} from an index for CUDA {dotted(tag)}", tag, (), stated=True)
        return Build(framework, evidence, uses_system_cuda=True)
    if package.name.startswith("cupy"):
        return Build("CuPy", evidence, uses_system_cuda=True)
    if runtime:
        return Build("", evidence, cuda=package.pinned() or leading_version(runtime[1] or ""), stated=True)
    if package.name.startswith("nvidia-cudnn-cu"):
        return Build("", evidence, cudnn=package.pinned(), stated=True)
    return None


def _pytorch_wheel(package: Package, install: Install, x86: bool, evidence: str) -> Build:
    release = package.pinned(3)
    cudnn = pytorch_cudnn(release)
    index, extras = install.index, install.extra_indexes
    offered = _offered(build_tag(extras), release)
    if offered is False:
        extras = ""
    # uv takes the first index that has a package. pip takes the newest release in any, and then a local version.
    extra_wins = offered or (extras and (install.program == "uv" or (release and not build_tag(extras))))
    rivalled = not release and "pypi" in extras
    choices = [(package.constraint, True), (extras if extra_wins else "", False), ("" if rivalled else index, True)]
    for choice, stated in choices:
        tag, other = build_tag(choice), _NO_CUDA_BUILD.search(choice)
        if tag:
            return Build(PYTORCH, f"{evidence}, built for CUDA {dotted(tag)}", tag, cudnn, stated, release)
        if other:
            return Build(PYTORCH, evidence, stated=True, release=release, made_for=other[0])
    elsewhere = build_tag(extras) or re.search(r"\$|pytorch|auto", index + extras) or "+" in package.constraint
    if elsewhere or not x86 or release[:2] not in PYTORCH_ON_PYPI:
        return Build(PYTORCH, evidence, (), cudnn, release=release)
    return Build(PYTORCH, f"{evidence} from PyPI", PYTORCH_ON_PYPI[release[:2]][0], cudnn, release=release)


def _offered(cuda: Version, release: Version) -> bool | None:
    """Say whether PyTorch's index for `cuda` has this release. The table leaves gaps at the edges, hence None."""
    builds = [build for build in PYTORCH_BUILDS if build.cuda == cuda]
    if any(build.first <= release[:2] <= build.last for build in builds):
        return True
    closed = builds and release and cuda < (12, 8)
    return False if closed else None


def _jax_wheel(package: Package, evidence: str) -> Build | None:
    extra = next(filter(None, map(_JAX_EXTRA.fullmatch, package.extras)), None)
    if not extra:
        return None
    if extra[2] == "-local":
        return Build("JAX", evidence, uses_system_cuda=True)
    return Build("JAX", evidence, leading_version(extra[1] or ""), (), bool(extra[1]), package.pinned(3))


def _wheel_with_extras(framework: str, package: Package, evidence: str) -> Build:
    if not {"and-cuda", "cuda"}.intersection(package.extras):
        return Build(framework, evidence, uses_system_cuda=True)
    release = package.pinned(3)
    cuda = next((cuda for first, last, cuda in FRAMEWORK_CUDA[framework] if first <= release[:2] <= last), ())
    cudnn = () if {"and-cuda", "cudnn"}.intersection(package.extras) else None
    return Build(framework, evidence, cuda, cudnn, release=release)


def _conda_builds(install: Install) -> Iterator[Build]:
    packages = {package.name: package for package in install.packages}
    runtimes = [package for name, package in packages.items() if name in _CONDA_CUDA]
    clues = [*(package.pinned() for package in runtimes), *(build_tag(each.constraint) for each in install.packages)]
    cuda = next(filter(None, clues), ()) or (build_tag(install.extra_indexes) if runtimes else ())
    pytorch = packages.get("pytorch") or packages.get("pytorch-gpu")
    if (runtimes or cuda or "pytorch-gpu" in packages) and "cpuonly" not in packages:
        evidence = _installs(next(iter(runtimes), pytorch or install.packages[0]))
        if pytorch or "pytorch-cuda" in packages:
            release = pytorch.pinned(3) if pytorch else ()
            yield Build(PYTORCH, evidence, cuda, pytorch_cudnn(release), bool(cuda), release)
        else:
            yield Build("", evidence, cuda=cuda, stated=True)
    elif pytorch and ("cpuonly" in packages or "cpu" in pytorch.constraint):
        yield Build(PYTORCH, _installs(pytorch), stated=True, release=pytorch.pinned(3), made_for="cpu")
    if "cudnn" in packages:
        yield Build("", _installs(packages["cudnn"]), cudnn=packages["cudnn"].pinned(), stated=True)


@dataclass
class _Installed:
    build: Build
    source: str
    steps: tuple[int, ...]
    removed: bool = False
    unused: str = ""

    def copies(self) -> Iterator[Copy]:
        build = self.build
        # A framework's name for its build says nothing of cuDNN.
        for library, version, stated in (
            (CUDA, build.cuda, build.stated),
            (CUDNN, build.cudnn, build.stated and not build.framework),
        ):
            if version is not None:
                copy = Copy(library, version, self.source, build.evidence, stated, build.framework, self.steps)
                yield replace(copy, removed=self.removed, release=build.release, unused=self.unused)


@dataclass(frozen=True)
class Bundled:
    """`builds` are those that stay installed. `explained` holds the steps in which a framework was seen to arrive."""

    copies: tuple[Copy, ...]
    builds: tuple[Build, ...]
    explained: frozenset[int]
    doubts: tuple[str, ...]


def bundled_copies(
    env: Mapping[str, str], steps: Sequence[BuildStep], installs: Sequence[Install], x86: bool
) -> Bundled:
    everything = list(_declared_pytorch(env, steps, installs, x86))
    on_path = starting_environment(env.get("PATH", ""))
    current = {("" if each.source == "base" else _copied_to(each, steps), PYTORCH): each for each in everything}
    explained = {each.steps[0] for each in everything if each.build.cuda and _copied_to(each, steps) == "/opt/conda"}
    for install in installs:
        if install.removes:
            names = {(install.environment, FRAMEWORKS.get(package.name, "")) for package in install.packages}
            for gone in current.keys() & names:
                current.pop(gone).removed = True
            continue
        for build in builds_in(install, x86):
            name = build.framework or f"{install.manager} {CUDNN if build.cuda is None else CUDA} {build.cuda}"
            earlier = current.get((install.environment, name))
            if earlier and not _replaces(build, earlier.build, install):
                continue
            if earlier:
                earlier.removed = True
            current[install.environment, name] = installed = _Installed(build, install.manager, (install.step,))
            everything.append(installed)
            if build.framework:
                explained.add(install.step)
    doubts = []
    for (place, name), each in current.items():
        if place != on_path and (on_path, name) in current:
            each.unused = "another environment comes first on PATH"
        elif place != on_path and sum(other == name for _place, other in current) > 1 and each.build.framework:
            doubts.append(f"{name} is in several environments, and none of them is on PATH")
    return Bundled(
        copies=tuple(copy for each in everything for copy in each.copies()),
        builds=tuple(each.build for each in current.values() if each.build.framework and not each.unused),
        explained=frozenset(explained),
        doubts=tuple(dict.fromkeys(doubts)),
    )


def _copied_to(installed: _Installed, steps: Sequence[BuildStep]) -> str:
    return next(step.text for step in steps if step.index == installed.steps[0]).split()[-1].rstrip("/")


def _replaces(build: Build, earlier: Build, install: Install) -> bool:
    """An installer leaves alone what already meets its request."""
    if build.uses_system_cuda or earlier.uses_system_cuda:
        return not build.uses_system_cuda and bool(build.release or build.cuda)
    if build.release and earlier.release and build.release != earlier.release[: len(build.release)]:
        return True
    named = [package for package in install.packages if FRAMEWORKS.get(package.name) == build.framework]
    forced = install.options & (_REINSTALLING - {"-U", "--upgrade"})
    if build.stated and (build.cuda, build.made_for) != (earlier.cuda, earlier.made_for):
        # To pip, any build of PyTorch meets `torch==2.8.0`, whichever index is given.
        satisfied = (build.framework, install.manager) == (PYTORCH, "pip") and earlier.release and not forced
        upgrades = not build.release and install.options & _REINSTALLING
        return bool(not satisfied or upgrades or any("+" in package.constraint for package in named))
    if build.release and not earlier.release:
        return True
    return bool(named and (forced or (not build.release and install.options & _REINSTALLING)))


def _declared_pytorch(
    env: Mapping[str, str], steps: Sequence[BuildStep], installs: Sequence[Install], x86: bool
) -> Iterator[_Installed]:
    """Find a PyTorch that another build stage made, which leaves only a variable and a large COPY."""
    release = leading_version(env.get("PYTORCH_VERSION") or env.get("PYTORCH_BUILD_VERSION") or "", 3)
    if not release:
        return
    if "NVIDIA_PYTORCH_VERSION" in env:
        yield _Installed(Build(PYTORCH, "NVIDIA's build", release=release, uses_system_cuda=True), "base", ())
        return
    copied = tuple(step.index for step in steps if step.instruction == "COPY" and _PYTHON_ENVIRONMENT.search(step.text))
    if not copied:
        return
    earlier = (install for install in installs if install.step < copied[0] and not install.removes)
    if any(build.framework == PYTORCH for install in earlier for build in builds_in(install, x86)):
        return
    settings = {name: value for step in steps for name, value in step.settings.items()}
    tags = (build_tag(value) for value in settings.values() if re.fullmatch(r"cu[0-9]{3}", value))
    cuda = next(tags, ()) or leading_version(settings.get("CUDA_VERSION", ""))
    evidence = f"declares PyTorch {dotted(release)}, copies a Python environment"
    yield _Installed(Build(PYTORCH, evidence, cuda, pytorch_cudnn(release), release=release), "copied", copied)
