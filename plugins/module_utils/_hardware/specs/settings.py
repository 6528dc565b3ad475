"""What the operator has chosen about the toolkit and the specs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ..._declaration.findings import Findings
from ..._declaration.hardware import DEFAULT_AMD_KIND, DEFAULT_DRI_KIND, gather_kinds, toolkit_choice
from ..detect.machine import Machine

# The arguments that the doc fragment `specs` describes.
SPEC_ARGUMENTS: dict[str, dict[str, object]] = {
    "nvidia": {"type": "raw", "default": "auto"},
    "dri_kind": {"type": "str", "default": DEFAULT_DRI_KIND},
    "amd_kind": {"type": "str", "default": DEFAULT_AMD_KIND},
}
STATE_ARGUMENT = {"state": {"type": "str", "choices": ["present", "absent"], "default": "present"}}


@dataclass(frozen=True)
class SpecSettings:
    nvidia: str = "auto"
    dri_kind: str = DEFAULT_DRI_KIND
    amd_kind: str = DEFAULT_AMD_KIND


def read_spec_settings(given: Mapping[str, object]) -> SpecSettings:
    findings = Findings()
    nvidia = findings.attempt(toolkit_choice, given.get("nvidia"))
    dri_kind, amd_kind = gather_kinds(given.get("dri_kind"), given.get("amd_kind"), findings)
    findings.raise_mistakes()
    return SpecSettings(str(nvidia), dri_kind, amd_kind)


def wants_toolkit(choice: str, machine: Machine) -> bool:
    return choice == "true" or (choice == "auto" and machine.has_nvidia_gpu)


def manages_nvidia_spec(machine: Machine, settings: SpecSettings) -> bool:
    # Some NVIDIA GPUs are on no PCI bus, and show only through their driver.
    return wants_toolkit(settings.nvidia, machine) and (machine.has_nvidia_gpu or machine.nvidia_smi is not None)
