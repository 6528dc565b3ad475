"""Finding the cards: NVIDIA's by its driver, set against the PCI bus, and other makers' from sysfs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from .._base.commands import CommandTimeoutError, run
from .._base.errors import GpugateError
from .gpu import DRIVER_BROKEN, LOST, NO_DRIVER, OK, RESEAT, Detection, Gpu
from .kernel_log import KERNEL_LOG, DriverRefusals, KernelLog, read_refusals
from .machine import (
    KFD_NODES,
    NVIDIA_CARDS,
    WSL_NODE,
    Machine,
    PciCard,
    attribute,
    drm_paths,
    kfd_render_nodes,
    kfd_target,
    read_information,
)
from .smi import read_mig_listing, read_query, read_report, read_versions, unreachable_cards, version, without_processes

# Runs nvidia-smi with these arguments and returns all that it printed. Its exit code can be 0 with a card lost.
Ask = Callable[..., str]

# The GPU of a Jetson is on no bus, and nvidia-smi gives it no minor number.
_BUILT_IN_NODE = "/dev/nvidia0"
_BROKEN = "The NVIDIA driver is broken"
_CURES = {
    "version mismatch": "The driver was upgraded while the old one was loaded. Reboot the host.",
    "Insufficient Permissions": "This account may not open the cards. Use `gpugate top`, or ask as root.",
    "couldn't communicate": (
        "Its kernel module is not loaded. Run `modprobe nvidia`; if that fails, check `dkms status` and Secure Boot."
    ),
}
_GENERAL_CURE = "See `dmesg`, then reboot the host."
_WSL_CURE = "Update the driver in Windows, then run `wsl --shutdown` there."
_COMPUTE_DRIVERS = ("amdgpu", "i915", "xe")


def find_drm_cards(machine: Machine) -> Detection:
    findings = Detection()
    for card in machine.cards:
        if card.vendor == "nvidia":
            continue
        state, problem = _health(card)
        findings.gpus.append(_describe(machine, card, state))
        if problem:
            findings.problems.append(f"The {card.generic_name} at {card.address} {problem}")
    return findings


def is_starting(card: PciCard) -> bool:
    """Tell whether a card's driver may yet give it a render node, as it does some seconds into a boot."""
    return card.vendor != "nvidia" and not card.render_nodes and card.driver in (None, *_COMPUTE_DRIVERS)


def render_nodes_of(machine: Machine, card: PciCard) -> tuple[str, ...]:
    """The partitions of an AMD card are not under its PCI device. Only KFD says whose they are."""
    partitions = kfd_render_nodes(machine.path(KFD_NODES)).get(card.address.rpartition(".")[0], ())
    return drm_paths(Path(node).name for node in (*card.render_nodes, *partitions))


def _health(card: PciCard) -> tuple[str, str | None]:
    if card.render_nodes:
        return OK, None
    if card.driver in _COMPUTE_DRIVERS:
        return DRIVER_BROKEN, f"has no render node, though {card.driver} drives it. See `dmesg`, then reboot."
    holder = f"is held by {card.driver}" if card.driver else "has no driver"
    return NO_DRIVER, f"{holder}. To use it here, install and load its GPU driver and firmware."


def _describe(machine: Machine, card: PciCard, state: str) -> Gpu:
    memory = attribute(card.folder / "mem_info_vram_total")
    nodes = (*card.drm_nodes, *render_nodes_of(machine, card))
    return Gpu(
        vendor=card.vendor,
        name=attribute(card.folder / "product_name") or card.generic_name,
        state=state,
        uuid=attribute(card.folder / "unique_id") or None,
        pci_address=card.address,
        # A driver that came with the kernel has no version of its own.
        driver_version=attribute(machine.path(f"/sys/module/{card.driver}/version")) or None if state == OK else None,
        memory_mib=int(memory) >> 20 if memory.isdigit() else None,
        target=kfd_target(machine.path(KFD_NODES), nodes),
        device_nodes=tuple(dict.fromkeys(nodes)),
    )


def find_nvidia_cards(machine: Machine, timeout: float) -> Detection:
    program = machine.nvidia_smi
    if program is None:
        return _without_tool(machine)

    def ask(*arguments: str) -> str:
        output = run(program, *arguments, timeout=timeout, check=False)
        return output.stdout + output.stderr

    return question_driver(machine, ask)


def question_driver(machine: Machine, ask: Ask) -> Detection:
    try:
        return interrogate(machine, ask)
    except GpugateError as error:
        # Reading the driver's files in /proc would hang as well.
        return _all_broken(machine, f"{_BROKEN}: {error} {_GENERAL_CURE}", isinstance(error, CommandTimeoutError))


def interrogate(machine: Machine, ask: Ask) -> Detection:
    answer = without_processes(ask("-q", "-x"))
    unreachable = unreachable_cards(answer or "")
    working = read_report(answer or "")
    if answer is not None and not (working or unreachable):
        return _all_broken(machine, _diagnose(answer, machine.is_wsl))
    if working:
        working = _complete(working, ask)
    else:
        working, unreachable = _ask_one_by_one(machine, ask, unreachable)
    findings = Detection([_with_nodes(machine, gpu) for gpu in working if gpu.pci_address not in unreachable])
    findings.problems.extend(
        fault.describe(gpu.pci_address or gpu.uuid or "") for gpu in findings.gpus for fault in gpu.faults
    )
    _add_missing(machine, findings, unreachable)
    return findings


def _diagnose(answer: str, is_wsl: bool) -> str:
    is_remark = bool(answer.strip()) and not answer.lstrip().startswith("<")
    symptom = answer.strip().splitlines()[0].split(". ")[0].rstrip(".") if is_remark else "nvidia-smi reports no card"
    cure = _WSL_CURE if is_wsl else next((cure for sign, cure in _CURES.items() if sign in answer), _GENERAL_CURE)
    return f"{_BROKEN}: {symptom}. {cure}"


def _ask_one_by_one(machine: Machine, ask: Ask, unreachable: Mapping[str, str]) -> tuple[list[Gpu], dict[str, str]]:
    """One lost card spoils the report on all of them."""
    working, reasons = [], dict(unreachable)
    for card in machine.cards_of("nvidia"):
        if card.address not in unreachable:
            answer = without_processes(ask("-q", "-x", f"--id={card.address}"), is_one_card=True) or ""
            reasons.update(unreachable_cards(answer))
            working += _complete(read_report(answer) or [], ask, f"--id={card.address}")
    return working, reasons


def _complete(gpus: list[Gpu], ask: Ask, *selection: str) -> list[Gpu]:
    """Add what the XML report lacks."""
    rows = read_query(ask("--query-gpu=uuid,compute_cap", "--format=csv", *selection))
    capabilities = {row.get("uuid"): version(row.get("compute_cap")) for row in rows}
    gpus = [replace(gpu, compute_capability=capabilities.get(gpu.uuid)) for gpu in gpus]
    if not all(gpu.driver_version and gpu.cuda_version for gpu in gpus):
        driver, cuda = read_versions(ask("--version"))
        gpus = [
            replace(gpu, driver_version=gpu.driver_version or driver, cuda_version=gpu.cuda_version or cuda)
            for gpu in gpus
        ]
    if any(gpu.mig_instances for gpu in gpus):
        listing = ask("-L")
        gpus = [_with_instance_names(gpu, listing) for gpu in gpus]
    return gpus


def _with_instance_names(gpu: Gpu, listing: str) -> Gpu:
    listed = read_mig_listing(listing)
    instances = []
    for instance in gpu.mig_instances:
        profile, uuid = listed.get((gpu.uuid, instance.index), (None, None))
        instances.append(replace(instance, profile=profile, uuid=uuid))
    return replace(gpu, mig_instances=tuple(instances))


def _with_nodes(machine: Machine, gpu: Gpu) -> Gpu:
    if machine.is_wsl:
        return replace(gpu, device_nodes=(WSL_NODE,))
    if not (gpu.pci_address or gpu.device_nodes) and machine.path(_BUILT_IN_NODE).exists():
        return replace(gpu, device_nodes=(_BUILT_IN_NODE,))
    drm_nodes = (node for card in machine.cards if card.address == gpu.pci_address for node in card.drm_nodes)
    return replace(gpu, device_nodes=(*gpu.device_nodes, *drm_nodes))


def _add_missing(machine: Machine, findings: Detection, unreachable: Mapping[str, str]) -> None:
    """Account for each card that the bus or the driver knows of, and that gave no report."""
    on_bus = {card.address: card for card in machine.cards_of("nvidia")}
    for address in sorted({*on_bus, *unreachable} - {gpu.pci_address or "" for gpu in findings.gpus}):
        card = on_bus.get(address)
        if card and card.driver != "nvidia" and address not in unreachable:
            _add_driverless(machine, findings, card, is_driver_loaded=True)
        else:
            gpu = _as_kernel_knows(machine, address, card, LOST)
            _add_lost(findings, gpu, unreachable.get(address, "nvidia-smi does not list it"))


def _add_lost(findings: Detection, gpu: Gpu, cause: str) -> None:
    findings.gpus.append(gpu)
    findings.problems.append(f"The NVIDIA card at {gpu.pci_address} is lost: {cause}. {RESEAT}")


def _without_tool(machine: Machine) -> Detection:
    if any(card.driver == "nvidia" for card in machine.cards):
        return _all_broken(machine, f"{_BROKEN}: nvidia-smi is missing. Install the driver's utilities.")
    findings = Detection()
    for card in machine.cards_of("nvidia"):
        _add_driverless(machine, findings, card)
    return findings


def _all_broken(machine: Machine, problem: str, is_hung: bool = False) -> Detection:
    if machine.is_wsl:
        return Detection([Gpu("nvidia", "NVIDIA GPU", DRIVER_BROKEN, device_nodes=(WSL_NODE,))], [problem])
    findings = Detection()
    for card in machine.cards_of("nvidia"):
        if card.driver not in (None, "nvidia") or (not card.driver and card.address in _refusals(machine).off_the_bus):
            _add_driverless(machine, findings, card)
        elif is_hung:
            findings.gpus.append(_as_bus_knows(card, DRIVER_BROKEN))
        else:
            findings.gpus.append(_as_kernel_knows(machine, card.address, card, DRIVER_BROKEN))
    if any(gpu.state == DRIVER_BROKEN for gpu in findings.gpus):
        findings.problems.append(problem)
    return findings


def _add_driverless(machine: Machine, findings: Detection, card: PciCard, is_driver_loaded: bool = False) -> None:
    """A card that did not answer as the driver loaded stays on the bus with no driver, like one that never had any."""
    refusals = DriverRefusals() if card.driver else _refusals(machine)
    holder = card.driver or attribute(card.folder / "driver_override").replace("(null)", "")
    if card.address in refusals.off_the_bus:
        return _add_lost(findings, _as_bus_knows(card, LOST), "it has fallen off the bus")
    if holder and holder != "nvidia":
        problem = f"is held by {holder}. To use it here, install NVIDIA's driver and reboot the host."
    elif card.address in refusals.unsupported or refusals.has_legacy_card:
        problem = "is not supported by the installed driver. `dmesg` says which driver it needs."
    elif is_driver_loaded:
        cause = "the driver is loaded and has not taken it, and `dmesg` may say why"
        return _add_lost(findings, _as_bus_knows(card, LOST), cause)
    else:
        problem = "has no driver. To use it here, install NVIDIA's driver and reboot the host."
    findings.gpus.append(_as_bus_knows(card, NO_DRIVER))
    findings.problems.append(f"The NVIDIA card at {card.address} {problem}")
    return None


def _refusals(machine: Machine) -> DriverRefusals:
    try:
        return read_refusals(KernelLog(machine.path(KERNEL_LOG)).new_records())
    except OSError:
        # On most hosts only root may read it.
        return DriverRefusals()


def _as_bus_knows(card: PciCard, state: str) -> Gpu:
    return Gpu("nvidia", card.generic_name, state, pci_address=card.address, device_nodes=card.drm_nodes)


def _as_kernel_knows(machine: Machine, address: str, card: PciCard | None, state: str) -> Gpu:
    """The loaded kernel module still knows a card that nvidia-smi cannot reach."""
    gpu = _as_bus_knows(card, state) if card else Gpu("nvidia", "NVIDIA GPU", state, pci_address=address)
    model, uuid, node = read_information(attribute(machine.path(NVIDIA_CARDS / address / "information")))
    return replace(gpu, name=model or gpu.name, uuid=uuid, device_nodes=(*filter(None, [node]), *gpu.device_nodes))
