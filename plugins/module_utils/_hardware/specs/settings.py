"""What the operator has chosen about the toolkit and the specs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..._cdi.names import NVIDIA_KIND, is_valid_kind
from ..._declaration import values
from ..._declaration.values import DeclarationError
from ..detect.machine import Machine

DEFAULT_DRI_KIND = "rediacc.io/dri"
DEFAULT_AMD_KIND = "rediacc.io/amd"

# The arguments that the doc fragment `specs` describes.
SPEC_ARGUMENTS: dict[str, dict[str, object]] = {
    "nvidia": {"type": "raw", "default": "auto"},
    "dri_kind": {"type": "str", "default": DEFAULT_DRI_KIND},
    "amd_kind": {"type": "str", "default": DEFAULT_AMD_KIND},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
}


@dataclass(frozen=True)
class SpecSettings:
    nvidia: str = "auto"
    dri_kind: str = DEFAULT_DRI_KIND
    amd_kind: str = DEFAULT_AMD_KIND


def read_spec_settings(given: Mapping[str, object]) -> SpecSettings:
    dri_kind, amd_kind = (_kind(given.get(name), f"gpugate_{name}") for name in ("dri_kind", "amd_kind"))
    if dri_kind == amd_kind:
        raise DeclarationError("gpugate_amd_kind", f"{amd_kind} is also gpugate_dri_kind. Give each a kind of its own.")
    return SpecSettings(toolkit_choice(given.get("nvidia")), dri_kind, amd_kind)


def toolkit_choice(value: object) -> str:
    return values.choice(value, "gpugate_install_nvidia_toolkit", ("auto", "true", "false"))


def wants_toolkit(choice: str, machine: Machine) -> bool:
    return choice == "true" or (choice == "auto" and machine.has_nvidia_gpu)


def manages_nvidia_spec(machine: Machine, settings: SpecSettings) -> bool:
    # Some NVIDIA GPUs are on no PCI bus, and show only through their driver.
    return wants_toolkit(settings.nvidia, machine) and (machine.has_nvidia_gpu or machine.nvidia_smi is not None)


def _kind(value: object, where: str) -> str:
    kind = values.text(value, where)
    if not is_valid_kind(kind):
        raise DeclarationError(where, f"{kind!r} is not a CDI kind. Write it like example.com/gpu.")
    if kind == NVIDIA_KIND:
        raise DeclarationError(where, f"{kind} belongs to NVIDIA's spec. Choose another kind.")
    return kind
