"""The cap that NVIDIA's driver puts on a container's memory, from branch 615.

A hook in the container's CDI spec sets it. So it comes before the program, at every start, and no tenant can alter it.
The hook is not root, so it asks the warden.
"""

from __future__ import annotations

import json
import re
import socket
import sys
from typing import Any

from .._base import paths
from .._base.commands import run
from .._base.errors import GpugateError
from .._system import cgroups
from .gpu import Gpu

_FIRST_BRANCH = 615
_HOOK_SECONDS = 150


def can_cap(gpu: Gpu, is_wsl: bool) -> bool:
    branch = (gpu.driver_version or "").partition(".")[0]
    is_whole = gpu.vendor == "nvidia" and not (gpu.mig_instances or is_wsl)
    return is_whole and branch.isdecimal() and int(branch) >= _FIRST_BRANCH


def with_cap(spec: dict[str, Any], repo: str, uuid: str, mib: int) -> dict[str, Any]:
    """Ours is the last hook, after NVIDIA's own, which takes a cap from the container's variables."""
    (device,) = spec["devices"]
    arguments = [sys.executable, "-I", str(paths.AGENT_PROGRAM), "cap", repo, uuid, str(mib)]
    hook = {"hookName": "createRuntime", "path": sys.executable, "args": arguments}
    edits = {**device["containerEdits"], "hooks": [*device["containerEdits"].get("hooks", ()), hook]}
    return {**spec, "devices": [{**device, "containerEdits": edits}]}


def run_hook(repo: str, uuid: str, mib: str) -> None:
    """Its failure fails the start."""
    request = {"verb": "cap", "arguments": {"container": json.load(sys.stdin)["id"], "uuid": uuid, "mib": int(mib)}}
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
            connection.settimeout(_HOOK_SECONDS)
            connection.connect(str(paths.hook_socket(repo)))
            connection.sendall(json.dumps(request).encode() + b"\n")
            reply = json.loads(stream.readline())
    except (OSError, ValueError):
        raise GpugateError("the host's warden did not answer, so this container got no cap. Start it again.") from None
    if "refusal" in reply:
        raise GpugateError(reply["refusal"])


def cap_container(repo: str, container: str, uuid: str, mib: int) -> None:
    """On the container's own cgroup, CUDA reports the cap as the card's size."""
    if container not in cgroups.containers(repo) or not re.fullmatch("GPU-[0-9a-zA-Z-]+", uuid):
        raise GpugateError(f"repo {repo} is starting no such container on a card.")
    set_cap(uuid, str(cgroups.container_cgroup(repo, container)), int(mib))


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
