"""What the toolkit's installation needs from a package manager."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

SOURCE_NAME = "gpugate-nvidia-container-toolkit"


@dataclass(frozen=True)
class Source:
    """A file that defines a repository, and the repository's name in it."""

    file: Path
    name: str = SOURCE_NAME


@dataclass(frozen=True)
class Installed:
    version: str
    is_complete: bool = True


class Manager(Protocol):
    name: str
    own_source: Source
    key_file: Path

    def installed(self) -> Installed | None: ...

    def definition(self, mirror: str) -> str: ...

    def other_sources(self, mirror: str) -> list[Source]:
        """Return the enabled definitions of the mirror's repository that someone else wrote."""

    def refresh(self, source: Source) -> None:
        """Fetch and verify the index of this source alone, or raise GpugateError."""

    def package_argument(self, version: str | None) -> str: ...


def is_same_address(one: str, other: str) -> bool:
    """Package managers ignore the scheme and a last slash when they compare repositories."""
    return one.partition("://")[2].rstrip("/") == other.partition("://")[2].rstrip("/")
