"""Two caches that take the repeated compiling out of a module call, on the controller and on the host.

The same code runs with them as without. The integration tests turn them on; Molecule's default scenario, the demo and
the benchmarks run as a user's Ansible does.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from lab.process import PROJECT

_SWITCH = "GPUGATE_LAB_CACHES"
# Longer than any run, since other checkouts may be using theirs.
_UNUSED_SECONDS = 3600


def environment() -> dict[str, str]:
    """Return the variables that turn both on, for the runs and the hosts that start from then on."""
    return {
        _SWITCH: "on",
        "ANSIBLE_CALLBACK_PLUGINS": str(Path(__file__).parent / "callbacks"),
        "PYTHONPATH": str(PROJECT / "molecule"),
    }


def digest(recipe: str, sources: Iterable[Path]) -> str:
    """Name a result after all that goes into it, so that no run gets another tree's."""
    summed = hashlib.sha256(recipe.encode())
    for source in sources:
        for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if file.is_file() and "__pycache__" not in file.parts:
                summed.update(b"%b\0%b\0" % (bytes(file.relative_to(source.parent)), file.read_bytes()))
    return summed.hexdigest()[:16]


def keep(entry: Path) -> None:
    """Mark a file or folder as used, and remove those beside it that have long been unused."""
    os.utime(entry)
    for other in entry.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if other.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(other) if other.is_dir() else other.unlink()


def are_on() -> bool:
    return os.environ.get(_SWITCH) == "on"


def host_volumes(image: str) -> list[str]:
    """All hosts of one image share their bytecode, so that a new one starts warm."""
    name = f"gpugate-lab-bytecode-{image.rpartition(':')[2]}"
    return [f"--volume={name}:/var/cache/lab-bytecode"] if are_on() else []


def host_files() -> dict[str, bytes]:
    return {"usr/lib/python3/dist-packages/lab_bytecode.pth": b"import lab_bytecode\n"} if are_on() else {}
