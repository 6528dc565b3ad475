"""The CUDA and cuDNN that an image holds in Python environments, followed through installs and removals."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..._common.versions import dotted, leading_version
from ..._cuda.contents import CUDA, CUDNN, PYTORCH, Copy
from .frameworks import FRAMEWORKS, Build, build_tag, builds_in, pytorch_cudnn
from .installs import Install
from .steps import Step

_PYTHON_ENVIRONMENT = re.compile(r"conda|mamba|venv|site-packages|dist-packages")
_REINSTALLING = frozenset({"-U", "--upgrade", "--force-reinstall", "--reinstall", "-I", "--ignore-installed"})


@dataclass
class _Installed:
    build: Build
    source: str
    steps: tuple[int, ...]
    removed: bool = False

    def copies(self) -> Iterator[Copy]:
        build = self.build
        # A framework's name for its build says nothing of cuDNN.
        for library, version, stated in (
            (CUDA, build.cuda, build.stated),
            (CUDNN, build.cudnn, build.stated and not build.framework),
        ):
            if version is not None:
                yield Copy(
                    library, version, self.source, build.evidence, stated, build.framework, self.steps, self.removed
                )


def bundled_copies(
    env: Mapping[str, str], steps: Sequence[Step], installs: Sequence[Install], x86: bool
) -> tuple[list[Copy], tuple[str, ...]]:
    """Return the copies, and the frameworks that bring none and load the system's."""
    everything = list(_declared_pytorch(env, steps, installs, x86))
    current = {PYTORCH: everything[0]} if everything else {}
    for install in installs:
        if install.removes:
            for name in current.keys() & {FRAMEWORKS.get(package.name) for package in install.packages}:
                current.pop(name).removed = True
            continue
        for build in builds_in(install, x86):
            key = build.framework or f"{install.manager} {CUDNN if build.cuda is None else CUDA} {build.cuda}"
            earlier = current.get(key)
            if earlier and not _replaces(build, earlier.build, install):
                continue
            if earlier:
                earlier.removed = True
            current[key] = _Installed(build, install.manager, (install.step,))
            everything.append(current[key])
    users = tuple(each.build.framework for each in current.values() if each.build.uses_system_cuda)
    return [copy for each in everything for copy in each.copies()], users


def _replaces(build: Build, earlier: Build, install: Install) -> bool:
    """An installer leaves alone what already meets its request."""
    if build.uses_system_cuda or earlier.uses_system_cuda:
        return not build.uses_system_cuda and bool(build.release or build.cuda)
    if build.release and earlier.release and build.release != earlier.release[: len(build.release)]:
        return True
    if build.stated and build.cuda != earlier.cuda:
        return True
    if build.release and not earlier.release:
        return True
    named = any(FRAMEWORKS.get(package.name) == build.framework for package in install.packages)
    return named and not build.release and bool(install.options & _REINSTALLING)


def _declared_pytorch(
    env: Mapping[str, str], steps: Sequence[Step], installs: Sequence[Install], x86: bool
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
