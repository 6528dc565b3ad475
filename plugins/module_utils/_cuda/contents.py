"""What an image shows of its CUDA: the image's side of every CUDA question."""

from __future__ import annotations

from dataclasses import dataclass

from .._common.versions import Version, dotted

CUDA = "CUDA"
CUDNN = "cuDNN"
PYTORCH = "PyTorch"


@dataclass(frozen=True)
class Copy:
    """One copy of CUDA or cuDNN.

    `version` holds as many parts as the evidence gives, perhaps none. `stated` means that the image names this
    version, as opposed to its following from a table. A `removed` copy no longer runs, but still fills its layers.
    """

    library: str
    version: Version
    source: str
    evidence: str
    stated: bool = True
    framework: str = ""
    steps: tuple[int, ...] = ()
    removed: bool = False

    @property
    def title(self) -> str:
        owner = self.framework or ("the base image" if self.source == "base" else self.source)
        return f"{owner}'s {self.library} {dotted(self.version)}".rstrip()


@dataclass(frozen=True)
class Contents:
    """`compat` is the release of the image's cuda-compat package, and `compat_branches` the drivers that it takes."""

    copies: tuple[Copy, ...] = ()
    requirements: tuple[str, ...] = ()
    requirements_disabled: bool = False
    compat: Version = ()
    compat_branches: tuple[int, ...] = ()
    system_cuda_users: tuple[str, ...] = ()
    devel_steps: tuple[int, ...] = ()
    opaque_steps: tuple[int, ...] = ()

    def live(self, library: str) -> list[Copy]:
        return [copy for copy in self.copies if copy.library == library and not copy.removed]
