"""The cap that NVIDIA's driver puts on a container's memory, from branch 615.

A hook in the container's CDI spec sets it. So it comes before the program, at every start, and no tenant can alter it.
"""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any

from .._base import paths
from .._base.commands import run
from .._base.errors import GpugateError
from .gpu import Gpu

_FIRST_BRANCH = 615


def can_cap(gpu: Gpu, is_wsl: bool) -> bool:
    branch = (gpu.driver_version or "").partition(".")[0]
    is_whole = gpu.vendor == "nvidia" and not (gpu.mig_instances or is_wsl)
    return is_whole and branch.isdecimal() and int(branch) >= _FIRST_BRANCH


def with_cap(spec: dict[str, Any], uuid: str, mib: int) -> dict[str, Any]:
    """Ours is the last hook, after NVIDIA's own, which takes a cap from the container's variables."""
    (device,) = spec["devices"]
    arguments = [sys.executable, "-I", str(paths.AGENT_PROGRAM), "cap", uuid, str(mib)]
    hook = {"hookName": "createRuntime", "path": sys.executable, "args": arguments}
    edits = {**device["containerEdits"], "hooks": [*device["containerEdits"].get("hooks", ()), hook]}
    return {**spec, "devices": [{**device, "containerEdits": edits}]}


def run_hook(uuid: str, mib: str) -> None:
    """Its failure fails the start. On the container's own cgroup, CUDA reports the cap as the card's size."""
    cgroup = Path(f"/proc/{int(json.load(sys.stdin)['pid'])}/cgroup").read_text().rpartition("0::")[2].strip()
    set_cap(uuid, f"/sys/fs/cgroup{cgroup}", int(mib))


def set_cap(uuid: str, cgroup: str, mib: int) -> None:
    # A soft limit would be added to every ancestor's, and stay there once the container has gone.
    target, limits = ("-i", uuid, "-n", cgroup), ("--soft-limit", "0", "--hard-limit", str(mib))
    said = run("nvidia-smi", "memory-limits", "--set", *target, *limits, check=False)
    answer = run("nvidia-smi", "memory-limits", "--get", *target, check=False).stdout
    found = re.search(r"hard limit[^\n0-9]*([0-9]+)", answer, re.IGNORECASE)
    if not (found and int(found[1]) in (mib, mib << 20)):
        words = " ".join(f"{said.stdout} {said.stderr}".split()) or "nothing"
        raise GpugateError(
            f"the driver did not cap this container at {mib} MiB, so it was not started. nvidia-smi said: {words}. "
            "Ask for a whole card, and tell the operator."
        )
