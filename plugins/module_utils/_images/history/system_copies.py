"""The CUDA and cuDNN that an image holds system-wide: its base image's, and those of later system packages."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from ..._base.versions import Version, dotted, leading_version
from ..cuda.contents import CUDA, CUDNN, Copy, OwnDriver
from .installs import Install, Package
from .steps import Step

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


def system_copies(
    env: Mapping[str, str], labels: Mapping[str, str], steps: Sequence[Step], installs: Sequence[Install]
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


def compat_release(env: Mapping[str, str], steps: Sequence[Step]) -> Version | None:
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


def own_driver(env: Mapping[str, str], steps: Sequence[Step], compat: Version) -> OwnDriver | None:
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


def _from_runfiles(steps: Sequence[Step]) -> Iterator[Copy]:
    for step in steps:
        matches = (_RUNFILE.search(word) for command in step.commands for word in command)
        match = next(filter(None, matches), None)
        if match:
            yield Copy(CUDA, leading_version(match[1]), "runfile", f"runs {match[0]}", steps=(step.index,))
