"""What an image shows of its GPU code: the image's side of every CUDA question."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..._base.versions import Version, dotted

CUDA = "CUDA"
CUDNN = "cuDNN"
PYTORCH = "PyTorch"
# The source of a copy that is linked into, or loaded by, a program of no framework.
PROGRAM = "program"

_VARIANT = re.compile(r"(?:cuda|cu|sm|compute)[_-]?v?[0-9][0-9.]*[af]?(?![a-z])")


def without_variant(file: str) -> str:
    """Files whose paths differ only in a CUDA or a target, as in `cuda_v11` or `sm80`, are builds to choose from."""
    return _VARIANT.sub("", file)


@dataclass(frozen=True)
class Kernels:
    """The GPU code in one file. Each group is a set of targets, such as `sm_80`, and how many fatbins have that set."""

    file: str
    groups: tuple[tuple[tuple[str, ...], int], ...]
    ptx_isa: Version = ()


@dataclass(frozen=True)
class Copy:
    """One copy of CUDA or cuDNN.

    `version` holds as many parts as the evidence gives, perhaps none. `stated` means that the image names this
    version, as opposed to its following from a table. A `removed` copy no longer runs, but still fills its layers.
    `release` is the framework's own version. `unused` says why the copy has no say in the verdict, if it has none.
    `loaded_by` names the programs whose files show that they load it.
    """

    library: str
    version: Version
    source: str
    evidence: str
    stated: bool = True
    framework: str = ""
    steps: tuple[int, ...] = ()
    removed: bool = False
    release: Version = ()
    file: str = ""
    kernels: Kernels | None = None
    unused: str = ""
    loaded_by: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        owner = self.framework or {"base": "the base image", PROGRAM: self.file}.get(self.source, self.source)
        return f"{owner}'s {self.library} {dotted(self.version)}".rstrip()


@dataclass(frozen=True)
class IdleProgram:
    """A program that stays on the CPU. Beside one that uses the card, it counts only if it is `meant_for_gpu`."""

    reason: str
    cure: str
    file: str = ""
    meant_for_gpu: bool = False


@dataclass(frozen=True)
class RocmBuild:
    """A framework's build for AMD cards. `targets`, such as `gfx90a`, are empty where they are not known."""

    framework: str
    targets: tuple[str, ...] = ()
    file: str = ""


@dataclass(frozen=True)
class OwnDriver:
    """A libcuda that the image puts before the host's: that of a cuda-compat `release`, or with none, the stub."""

    named_by: str
    release: Version = ()


@dataclass(frozen=True)
class Contents:
    """`compat` is the release of the image's cuda-compat package, and `compat_branches` the drivers that it takes.

    `unseen` says how the build may have added GPU code that is not listed here, and `doubts` what cannot be told of
    code that is. `extensions` is GPU code that a framework can do without. `system_cuda_users` shows that the base's
    CUDA is in use, and `needs_devel` that its compiler or tools are. `other_architectures` are those for which the same
    name has another image.
    """

    copies: tuple[Copy, ...] = ()
    requirements: tuple[str, ...] = ()
    requirements_disabled: bool = False
    compat: Version = ()
    compat_branches: tuple[int, ...] = ()
    system_cuda_users: tuple[str, ...] = ()
    needs_devel: bool = False
    devel_steps: tuple[int, ...] = ()
    architecture: str = ""
    other_architectures: tuple[str, ...] = ()
    files_read: bool = False
    unseen: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    idle: tuple[IdleProgram, ...] = ()
    rocm: tuple[RocmBuild, ...] = ()
    extensions: tuple[Kernels, ...] = ()
    own_driver: OwnDriver | None = None

    def live(self, library: str) -> list[Copy]:
        return [copy for copy in self.copies if copy.library == library and not copy.removed]

    def in_use(self) -> list[Copy]:
        return [copy for copy in self.live(CUDA) if not copy.unused]
