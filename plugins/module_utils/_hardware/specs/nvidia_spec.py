"""Having nvidia-ctk generate its spec, away from where any engine looks."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from ..._common.commands import run
from ..._common.errors import GpugateError
from ..._common.files import read_text
from ..detect.machine import WSL_LIBRARY_DIR, Machine
from .refresh_env import ENV_FILE, read_variables

NVIDIA_FILE = "nvidia.yaml"
UVM_NODE = "/dev/nvidia-uvm"
CONTROL_NODES = ("/dev/nvidiactl", "/dev/nvidia-modeset", UVM_NODE, "/dev/nvidia-uvm-tools")

_LOGGED_ERROR = re.compile(r'level=(?:error|fatal) msg="(.*)"')


def missing_control_nodes(machine: Machine) -> list[str]:
    """The driver makes these only on demand, and the generator leaves a missing one out without a word."""
    # WSL and a Jetson, which show no card on the PCI bus, have other drivers and other nodes.
    return [node for node in CONTROL_NODES if machine.cards_of("nvidia") and not machine.path(node).exists()]


def create_control_nodes(machine: Machine, timeout: float) -> None:
    # Where this fails, the generator has more to say about why.
    create = (*_nvidia_ctk(machine), "system", "create-device-nodes", "--control-devices")
    # A driver for compute alone has no modeset module, and the first form gives up where any module is missing.
    if run(*create, "--load-kernel-modules", timeout=timeout, check=False).code:
        run(*create, timeout=timeout, check=False)


def generate(machine: Machine, timeout: float) -> str:
    with tempfile.TemporaryDirectory(prefix="gpugate-") as folder:
        aside = Path(folder, NVIDIA_FILE)
        mode = ["--mode=wsl"] if machine.is_wsl else []
        output = run(*_nvidia_ctk(machine), "cdi", "generate", f"--output={aside}", *mode, timeout=timeout, check=False)
        text = read_text(aside)
    if output.code or text is None:
        raise GpugateError(f"nvidia-ctk says: {failure_in(output.stderr)}.")
    return text


def failure_in(log: str) -> str:
    """Pick the cause out of the generator's log, which is long even when all is well."""
    errors = _LOGGED_ERROR.findall(log) or log.strip().splitlines() or ["nothing, and wrote no spec"]
    return str(errors[-1]).replace('\\"', '"').rstrip(".")


def _nvidia_ctk(machine: Machine) -> list[str]:
    # The same settings as NVIDIA's refresh unit, or the two would keep replacing each other's spec.
    variables = read_variables(read_text(machine.path(ENV_FILE)) or "")
    if machine.is_wsl:
        # WSL adds this folder to the linker's path on some distributions only.
        search_path = (variables.get("LD_LIBRARY_PATH"), WSL_LIBRARY_DIR)
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, search_path))
    return ["env", *(f"{name}={value}" for name, value in variables.items()), "nvidia-ctk"]
