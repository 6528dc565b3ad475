"""The CUDA and cuDNN that an image holds in Python environments, followed through installs and removals."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..._base.versions import dotted, leading_version
from ..cuda.contents import CUDA, CUDNN, PYTORCH, Copy
from .environments import starting_environment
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


def bundled_copies(env: Mapping[str, str], steps: Sequence[Step], installs: Sequence[Install], x86: bool) -> Bundled:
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


def _copied_to(installed: _Installed, steps: Sequence[Step]) -> str:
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
