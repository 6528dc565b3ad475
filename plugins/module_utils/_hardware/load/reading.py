"""Asking the drivers once for all that they know. This can hang for good, so it belongs in a thread of its own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from xml.etree.ElementTree import Element

from ..._common.commands import CommandTimeoutError, run
from ..detect import smi_output
from ..detect.drm_cards import find_drm_cards
from ..detect.gpu import OK, WORKING, Findings, Gpu
from ..detect.machine import DRIVER_TIMEOUT, Machine
from ..detect.nvidia_cards import Ask, find_nvidia_cards, question_driver
from . import amd_load, nvidia_load
from .processes import locate
from .sample import Load

_LOADED_DRIVER = "/proc/driver/nvidia/version"
_KILLED = 137


@dataclass(frozen=True)
class Reading:
    # As detection finds them, without what takes a second question, such as the compute capability.
    gpus: tuple[Gpu, ...] = ()
    problems: tuple[str, ...] = ()
    # By `card_id`.
    loads: Mapping[str, Load] = field(default_factory=dict)
    # Each NVIDIA card's part of `nvidia-smi -q -x` up to its processes, by `card_id`.
    reports: Mapping[str, Element] = field(default_factory=dict)


def card_id(gpu: Gpu) -> str:
    return gpu.pci_address or gpu.uuid or gpu.vendor


def take_reading(machine: Machine, ask: Ask | None = None) -> Reading:
    sections: dict[str | None, tuple[Element, str]] = {}

    def ask_for_reports(*arguments: str) -> str:
        if arguments[:2] != ("-q", "-x"):
            return ""
        answer = ask(*arguments) if ask else _ask_patiently(machine, *arguments)
        for card, text in smi_output.card_sections(answer, is_one_card=len(arguments) > 2):
            sections[card.findtext("uuid")] = card, text
        return answer

    nvidia, others = _find_nvidia_cards(machine, ask_for_reports), find_drm_cards(machine)
    reported = {
        card_id(gpu): sections[gpu.uuid] for gpu in nvidia.gpus if gpu.state in WORKING and gpu.uuid in sections
    }
    loads = {key: nvidia_load.read_load(card, text, machine.is_wsl) for key, (card, text) in reported.items()}
    on_bus = {card.address: card for card in machine.cards_of("amd")}
    for gpu in others.gpus:
        if gpu.state == OK and card_id(gpu) in on_bus:
            loads[card_id(gpu)] = amd_load.read_load(machine, on_bus[card_id(gpu)], gpu.device_nodes)
    return Reading(
        gpus=(*nvidia.gpus, *others.gpus),
        problems=(*nvidia.problems, *others.problems),
        loads={key: _located(load, machine) for key, load in loads.items()},
        reports={key: card for key, (card, _text) in reported.items()},
    )


def _find_nvidia_cards(machine: Machine, ask: Ask) -> Findings:
    # Run as root, nvidia-smi would load a driver that the operator has just unloaded.
    if not (machine.nvidia_smi and (machine.is_wsl or machine.path(_LOADED_DRIVER).exists())):
        return find_nvidia_cards(replace(machine, nvidia_smi=None), DRIVER_TIMEOUT)
    return question_driver(machine, ask)


def _ask_patiently(machine: Machine, *arguments: str) -> str:
    """Return only when the process has gone. One that is stuck in the driver outlives SIGKILL, and they add up."""
    limit = ("timeout", "--foreground", "--signal=KILL", str(DRIVER_TIMEOUT))
    output = run(*limit, str(machine.nvidia_smi), *arguments, timeout=None, check=False)
    if output.code == _KILLED:
        raise CommandTimeoutError(f"nvidia-smi gave no answer in {DRIVER_TIMEOUT} s.")
    return output.stdout + output.stderr


def _located(load: Load, machine: Machine) -> Load:
    if not load.processes:
        return load
    alive = tuple(filter(None, (locate(process, machine.path("/proc")) for process in load.processes)))
    return replace(load, processes=None if machine.is_wsl and not alive else alive)
