"""Two caches that take the repeated compiling out of a module call, on the controller and on the host.

The same code runs with them as without. The integration tests turn them on; Molecule, the demo and the benchmarks run
as a user's Ansible does.
"""

from __future__ import annotations

import os
from pathlib import Path

_PAYLOADS = "GPUGATE_LAB_PAYLOADS"


def environment(folder: Path) -> dict[str, str]:
    """Return the variables that turn both on, for the runs and the hosts that start from then on."""
    return {_PAYLOADS: str(folder), "ANSIBLE_CALLBACK_PLUGINS": str(Path(__file__).parent / "callbacks")}


def host_volumes(image: str) -> list[str]:
    """All hosts of one image share their bytecode, so that a new one starts warm."""
    name = f"gpugate-lab-bytecode-{image.rpartition(':')[2]}"
    return [f"--volume={name}:/var/cache/lab-bytecode"] if _PAYLOADS in os.environ else []


def host_files() -> dict[str, bytes]:
    is_on = _PAYLOADS in os.environ
    return {"usr/lib/python3/dist-packages/lab_bytecode.pth": b"import lab_bytecode\n"} if is_on else {}
