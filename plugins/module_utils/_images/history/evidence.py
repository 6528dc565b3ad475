"""An image's CUDA contents, from its environment, labels and history, and what those leave unseen."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..._base.versions import Version, dotted, leading_version
from ..cuda.contents import CUDA, CUDNN, Contents, Copy, IdleProgram, OwnDriver, RocmBuild
from ..cuda.fit import HOW_TO_BE_EXACT
from ..cuda.requirement import is_disabled, listed_branches, lowest_cuda, requirements_in
from ..cuda.tables import FORWARD_COMPAT_BRANCHES
from .frameworks import Bundled, bundled_copies
from .steps import BuildStep, Command, Install, Package, environment, find_installs, read_install, read_steps

_CUDA_PACKAGE = re.compile(
    r"(?:cuda|lib(?:cu|npp|nv)[a-z]*)(?:-[a-z]+){0,4}-([0-9]{1,2})(?:[-.]([0-9]{1,2}))?(?:-[0-9][\w.-]*)?"
)
_NOT_A_RUNTIME = re.compile(r"cuda-(?:compat|drivers|keyring|repo)|libcudnn|libnvidia|libnvinfer|libcurl|libcups")
_CUDNN_PACKAGE = re.compile(r"(?:lib)?cudnn([0-9]{1,2})?(?:-.*)?")
_DEVEL_PACKAGE = re.compile(r"-dev(?:el)?\b|-(?:toolkit|nvcc|compiler|minimal-build)\b")
_RUNFILE = re.compile(r"\bcuda_([0-9]{1,2}\.[0-9]{1,2})[0-9._]{0,30}linux(?:_sbsa)?\.run")
# Not compat/lib: NGC's images make that link at their start, and only where it suits the driver.
COMPAT_FOLDER = re.compile(r"/cuda[^\s:]{0,200}/compat/?(?![^\s:>])")
_DISTRIBUTION_TOOLKIT = "nvidia-cuda-toolkit"

# The smallest GPU frameworks are about this large when compressed, a CUDA program this, and no bare system more.
_FRAMEWORK_BYTES = 80_000_000
_PROGRAM_BYTES = 100_000
_SYSTEM_BYTES = 400_000_000

_HOUSEKEEPING = re.compile(
    r"apt(?:-\w+)?|add-apt-repository|dpkg\S*|(?:micro)?dnf|yum\S*|rpm|ldconfig|update-\S+|locale-gen|gpg|curl|wget"
    r"|rm|ln|mkdir|cd|ch(?:own|mod|grp)|(?:user|group)(?:add|mod)|add(?:user|group)|echo|printf|cat|sed|tee|touch|find"
    r"|set|export|source|\.|true|false|exit|test|\[+|fi|done|esac|for|case|sha[0-9]+sum|[0-9]"
)
_ABOUT_PYTHON = re.compile(
    r"(?:pip[0-9.]*|uv|conda|mamba) (?:clean|config|cache|list|check|activate|init)\b|\bvenv\b \S+$"
)
_PREFIX = re.compile(r"if|then|else|elif|do|!|sudo|env|\w+=.*|--mount=.*", re.DOTALL)
_BUILD_TOOLS = frozenset({"make", "cmake", "ninja", "bazel", "meson", "cargo", "setup.py"})
# These bring kernels of their own, which may serve fewer cards than the framework's.
_OWN_KERNELS = re.compile(r"vllm|sglang|tensorrt.*|python3-(?:torch|tensorflow).*|libtorch.*")
# These use the card without a framework, each with a CUDA and libraries of its own choice.
_GPU_PACKAGES = re.compile(
    r"ctranslate2|faster-whisper|whisperx|(?:py-)?xgboost(?:-cu[0-9]+)?|catboost|llama(?:\.cpp|-cpp-python)|warp-lang"
    r"|faiss-gpu.*|(?:cudf|cuml|cugraph|cuvs)(?:-cu[0-9]+)?|pycuda|numba-cuda|nvidia-dali.*|mxnet-cu[0-9]+|open3d|taichi"
)

# NGC's images all ask for this, whichever CUDA they hold.
_PLACEHOLDER_REQUIREMENT = (9, 0)
NOT_LOADED = "the image's frameworks and programs are weighed in its place"


def system_copies(
    env: Mapping[str, str], labels: Mapping[str, str], steps: Sequence[BuildStep], installs: Sequence[Install]
) -> list[Copy]:
    found: dict[tuple[str, Version], Copy] = {}
    for copy in (*_declared(env, labels), *_packaged(installs), *_from_runfiles(steps)):
        # cuDNN's packages replace each other within a major, whereas CUDA's releases sit side by side.
        key = (copy.library, copy.version[: 1 if copy.library == CUDNN else 2])
        first = found.setdefault(key, copy)
        if copy.steps and copy.steps[0] not in first.steps[-1:]:
            found[key] = Copy(
                first.library, first.version, first.source, first.evidence, steps=first.steps + copy.steps
            )
    return list(found.values())


def devel_steps(installs: Sequence[Install]) -> tuple[int, ...]:
    """Return the steps that install CUDA's compiler, headers or static libraries."""
    return tuple(
        dict.fromkeys(
            install.step
            for install, package in _system_packages(installs)
            if _DEVEL_PACKAGE.search(package.name)
            and (_cuda_release(package) is not None or _CUDNN_PACKAGE.fullmatch(package.name))
        )
    )


def compat_release(env: Mapping[str, str], steps: Sequence[BuildStep]) -> Version | None:
    """Return the release of the image's cuda-compat: () where history removes it, None where nothing shows one."""
    release = _compat_in(env.get("NV_CUDA_COMPAT_PACKAGE", ""))
    if "_CUDA_COMPAT_PATH" in env:
        release = leading_version(env.get("CUDA_VERSION", "")) or None
    for command in (command for step in steps for command in step.commands):
        mentions = [word for word in command if re.search(r"^cuda-compat|/cuda[^/]{0,8}/compat", word)]
        if mentions and {"rm", "remove", "purge"}.intersection(command):
            release = ()
        elif mentions and "install" in command:
            release = _compat_in(mentions[0]) or release
    return release


def own_driver(env: Mapping[str, str], steps: Sequence[BuildStep], compat: Version) -> OwnDriver | None:
    """Find where the image puts its cuda-compat on the loader's path for good, whatever the host's driver."""
    named_by = "LD_LIBRARY_PATH" if COMPAT_FOLDER.search(env.get("LD_LIBRARY_PATH", "")) else ""
    for step in steps:
        if "ld.so.conf" in step.text and any(COMPAT_FOLDER.search(" ".join(command)) for command in step.commands):
            named_by = f"step {step.index}"
    return OwnDriver(named_by, compat) if named_by and compat else None


def _compat_in(package: str) -> Version | None:
    match = re.match(r"cuda-compat-([0-9]{1,2})-([0-9]{1,2})\b", package)
    return (int(match[1]), int(match[2])) if match else None


def _declared(env: Mapping[str, str], labels: Mapping[str, str]) -> Iterator[Copy]:
    declarations = {
        CUDA: ("CUDA_VERSION", "com.nvidia.cuda.version"),
        CUDNN: ("NV_CUDNN_VERSION", "CUDNN_VERSION", "com.nvidia.cudnn.version"),
    }
    for library, names in declarations.items():
        for name in names:
            version = leading_version(env.get(name) or labels.get(name) or "")
            if len(version) == 2:
                yield Copy(library, version, "base", f"{name} is {dotted(version)}")
                break


def _system_packages(installs: Sequence[Install]) -> Iterator[tuple[Install, Package]]:
    for install in installs:
        if install.manager in ("apt", "dnf") and not install.removes:
            yield from ((install, package) for package in install.packages)


def _packaged(installs: Sequence[Install]) -> Iterator[Copy]:
    for install, package in _system_packages(installs):
        evidence = f"installs {package.name}"
        cudnn = _CUDNN_PACKAGE.fullmatch(package.name)
        release = _cuda_release(package)
        if cudnn:
            version = package.pinned() or leading_version(cudnn[1] or "")
            yield Copy(CUDNN, version, install.manager, evidence, steps=(install.step,))
        elif release is not None:
            yield Copy(CUDA, release, install.manager, evidence, steps=(install.step,))


def _cuda_release(package: Package) -> Version | None:
    """Return the release that a CUDA package belongs to: () where its name hides it, None for any other package."""
    if package.name in ("cuda", "cuda-toolkit", _DISTRIBUTION_TOOLKIT):
        return package.pinned()
    match = _CUDA_PACKAGE.fullmatch(package.name)
    if not match or _NOT_A_RUNTIME.match(package.name) or not (match[2] or package.name.startswith("cuda-")):
        return None
    return tuple(int(part) for part in match.groups() if part)


def _from_runfiles(steps: Sequence[BuildStep]) -> Iterator[Copy]:
    for step in steps:
        matches = (_RUNFILE.search(word) for command in step.commands for word in command)
        match = next(filter(None, matches), None)
        if match:
            yield Copy(CUDA, leading_version(match[1]), "runfile", f"runs {match[0]}", steps=(step.index,))


def unseen_steps(
    steps: Sequence[BuildStep],
    installs: Sequence[Install],
    sizes: Mapping[int, int] | None,
    bundled: Bundled,
    devel_steps: Sequence[int],
) -> Iterator[str]:
    by_step: dict[int, list[Install]] = {}
    for install in installs:
        if not install.removes:
            by_step.setdefault(install.step, []).append(install)
    # Where no framework shows, any small file may be the program that the image exists for.
    least = _FRAMEWORK_BYTES if bundled.builds else _PROGRAM_BYTES
    for step in steps:
        size = _SYSTEM_BYTES - 1 if sizes is None else sizes.get(step.index, 0)
        own, explained = by_step.get(step.index, []), step.index in bundled.explained
        can_compile = bool(devel_steps) and devel_steps[0] <= step.index
        if step.index == 0 and not own and size < _SYSTEM_BYTES and (step.instruction != "RUN" or sizes):
            continue
        if step.instruction in ("COPY", "ADD"):
            how = "copies files" if size >= least and not explained else ""
        elif step.instruction == "RUN":
            from_source = size >= (_PROGRAM_BYTES if can_compile else least)
            how = _by_installs(own, from_source, size >= _FRAMEWORK_BYTES and not explained)
            how = how or _by_commands(step, size >= least, can_compile and size > 0)
        else:
            how = ""
        if how:
            yield f"step {step.index} {how}"


def _gpu_packages(installs: Sequence[Install]) -> Iterator[str]:
    steps: dict[str, int] = {}
    for install in installs:
        for package in install.packages if install.manager in ("pip", "conda") else ():
            if install.removes:
                steps.pop(package.name, None)
            elif _GPU_PACKAGES.fullmatch(package.name):
                steps[package.name] = install.step
    return (f"step {step} installs {name}, which brings GPU code of its own" for name, step in steps.items())


def _by_installs(installs: Sequence[Install], files_matter: bool, names_matter: bool) -> str:
    for install in installs:
        names = [package.name for package in install.packages]
        special = next(filter(_OWN_KERNELS.fullmatch, names), None)
        if special:
            return f"installs {special}, which has kernels of its own"
        if install.manager in ("pip", "conda"):
            if files_matter and install.from_file:
                return "installs packages from a file or a folder"
            if names_matter and not all(name.startswith(("nvidia-", "cuda", "cudnn")) for name in names):
                return "installs packages that may depend on a framework"
    return ""


def _by_commands(step: BuildStep, large: bool, can_compile: bool) -> str:
    others = [words for words in map(_words, step.commands) if words and not _is_understood(words)]
    programs = {word.rpartition("/")[2] for words in others for word in words[:2]}
    compiles = any(words[0].endswith("nvcc") and not {"--version", "-V"} & set(words) for words in others)
    if compiles or (can_compile and programs & _BUILD_TOOLS):
        return "may compile CUDA code"
    if large and (others or not step.commands):
        return "runs a command that may install anything" if step.commands else "adds files and does not say how"
    return ""


def _words(command: Command) -> Command:
    start = next((place for place, word in enumerate(command) if not _PREFIX.fullmatch(word)), len(command))
    return command[start:]


def _is_understood(words: Command) -> bool:
    return bool(
        _HOUSEKEEPING.fullmatch(words[0].rpartition("/")[2])
        or _ABOUT_PYTHON.search(" ".join(words[:6]))
        or read_install(0, words, {})
    )


def read_contents(
    image_env: Sequence[str],
    labels: Mapping[str, str],
    history: Sequence[str],
    architecture: str = "amd64",
    sizes: Mapping[int, int] | None = None,
) -> Contents:
    """`sizes` maps each step that made a layer to its bytes. Without it, any step may be large."""
    env = environment(image_env)
    steps = read_steps(history, env)
    installs = list(find_installs(steps, env))
    bundled = bundled_copies(env, steps, installs, x86=architecture == "amd64")
    contents = _contents(
        [*system_copies(env, labels, steps, installs), *bundled.copies],
        env.get("NVIDIA_REQUIRE_CUDA", ""),
        compat_release(env, steps),
    )
    users = tuple(build.framework for build in bundled.builds if build.uses_system_cuda)
    devel = devel_steps(installs)
    unseen = [
        *unseen_steps(steps, installs, sizes, bundled, devel),
        *(f"{name} needs CUDA libraries that the image may lack" for name in users),
        *bundled.doubts,
        *(["the history is too long to read whole"] if len(steps) < len(history) else []),
    ]
    programs = list(_gpu_packages(installs))
    # Beside a framework for CUDA they cannot make its verdict any better. Alone, they are what the image is for.
    beside = any(build.cuda is not None for build in bundled.builds)
    unseen += [] if beside else programs
    copies = contents.copies
    if bundled.builds and not users:
        copies = tuple(copy if copy.framework else replace(copy, unused=NOT_LOADED) for copy in copies)
    return replace(
        contents,
        copies=copies,
        requirements=requirements_in(env),
        requirements_disabled=is_disabled(env),
        system_cuda_users=users,
        devel_steps=devel,
        architecture=architecture,
        unseen=tuple(unseen),
        doubts=tuple(f"The image's {each}. {HOW_TO_BE_EXACT}" for each in programs[:3] if beside),
        idle=tuple(
            IdleProgram(
                f"{build.framework} is built for the {build.made_for.upper()} alone.", "Install its CUDA build."
            )
            for build in bundled.builds
            if build.made_for in ("cpu", "xpu")
        ),
        rocm=tuple(RocmBuild(build.framework) for build in bundled.builds if build.made_for == "rocm"),
        own_driver=own_driver(env, steps, contents.compat),
    )


def described_contents(require: str | None, runtime: Version, framework: Version) -> Contents:
    """Return the contents of an image that is described rather than read."""
    copies = [Copy(CUDA, runtime, "base", "given")] if runtime else []
    if framework:
        copies.append(Copy(CUDA, framework, "pip", "given", framework="the framework"))
    env = {"CUDA_VERSION": dotted(runtime)} if require is None else {"NVIDIA_REQUIRE_CUDA": require}
    return replace(_contents(copies, require or "", None), requirements=requirements_in(env))


def _contents(copies: list[Copy], require: str, compat: Version | None) -> Contents:
    asked = lowest_cuda(require)
    if asked > _PLACEHOLDER_REQUIREMENT and not any(copy.library == CUDA and not copy.framework for copy in copies):
        copies = [Copy(CUDA, asked, "base", f"NVIDIA_REQUIRE_CUDA asks for {dotted(asked)}", stated=False), *copies]
    # An image admits older branches only because it carries cuda-compat for them.
    listed = listed_branches(require)
    if compat is None:
        compat = asked if listed else ()
    branches = FORWARD_COMPAT_BRANCHES.get(compat) or (listed if compat == asked else ())
    return Contents(copies=tuple(copies), compat=compat, compat_branches=branches)
