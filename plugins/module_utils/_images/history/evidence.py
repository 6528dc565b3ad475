"""Gathering an image's CUDA contents from its environment, labels and history."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._base.versions import Version, dotted
from ..cuda.contents import CUDA, Contents, Copy, Idle, RocmBuild
from ..cuda.requirement import is_disabled, listed_branches, lowest_cuda, requirements_in
from ..cuda.tables import FORWARD_COMPAT_BRANCHES
from .bundled_copies import bundled_copies
from .installs import find_installs
from .steps import environment, read_steps
from .system_copies import compat_release, devel_steps, own_driver, system_copies
from .unseen import unseen_steps

# NGC's images all ask for this, whichever CUDA they hold.
_PLACEHOLDER_REQUIREMENT = (9, 0)
NOT_LOADED = "the image's frameworks and programs are weighed in its place"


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
        idle=tuple(
            Idle(f"{build.framework} is built for the {build.made_for.upper()} alone.", "Install its CUDA build.")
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
