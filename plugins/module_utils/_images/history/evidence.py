"""Gathering an image's CUDA contents from its environment, labels and history."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._common.versions import Version, dotted
from ..._cuda.contents import CUDA, Contents, Copy
from ..._cuda.requirement import is_disabled, listed_branches, lowest_cuda, requirements_in
from ..._cuda.tables import FORWARD_COMPAT_BRANCHES
from .bundled_copies import bundled_copies
from .installs import find_installs
from .steps import environment, read_steps
from .system_copies import compat_release, devel_steps, system_copies

# NGC's images all ask for this, whichever CUDA they hold.
_PLACEHOLDER_REQUIREMENT = (9, 0)


def read_contents(
    image_env: Sequence[str], labels: Mapping[str, str], history: Sequence[str], architecture: str = "amd64"
) -> Contents:
    env = environment(image_env)
    steps = read_steps(history, env)
    installs = list(find_installs(steps))
    bundled, system_cuda_users = bundled_copies(env, steps, installs, x86=architecture == "amd64")
    contents = _contents(
        [*system_copies(env, labels, steps, installs), *bundled],
        env.get("NVIDIA_REQUIRE_CUDA", ""),
        compat_release(env, steps),
    )
    return replace(
        contents,
        requirements=requirements_in(env),
        requirements_disabled=is_disabled(env),
        system_cuda_users=system_cuda_users,
        devel_steps=devel_steps(installs),
        opaque_steps=tuple(dict.fromkeys(install.step for install in installs if install.from_file)),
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
