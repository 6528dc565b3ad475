"""The record of the volumes that `gpugate import` has begun and not finished.

An engine cannot rename a volume, so a copy has its final name from the start. While it is on this record, the repo's
gate lets no container have it, and the next import removes it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .._base import paths
from .._base.codec import Codec

# Its value tells our copy from a volume of the same name that a member has made since.
IMPORT_LABEL = "gpugate.import"


class PartialCopy(NamedTuple):
    repo: str
    volume: str
    token: str

    def is_this(self, volume: Mapping[str, Any] | None) -> bool:
        """`volume` is what the repo's engine says of the name."""
        return bool(((volume or {}).get("Labels") or {}).get(IMPORT_LABEL) == self.token)

    @property
    def command(self) -> str:
        return f"gpugate import --repo {self.repo} --volume {self.volume}"


@dataclass(frozen=True)
class _Record:
    unfinished: tuple[PartialCopy, ...]


_RECORD = Codec(_Record, 1, "Remove it, and any volume whose import was cut short.")


def imports_path(ledger: Path | None = None) -> Path:
    return (ledger or paths.LEDGER).with_name(paths.IMPORTS.name)


def read_partial_copies(path: Path) -> tuple[PartialCopy, ...]:
    return (_RECORD.read(path) or _Record(())).unfinished


def write_partial_copies(path: Path, copies: Iterable[PartialCopy]) -> None:
    """The caller holds the import's lock."""
    # Written even when it is empty, since that reaches the disk, and a removal might not outlast a power cut.
    _RECORD.write(path, _Record(tuple(copies)))
