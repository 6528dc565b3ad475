"""One card, as the inventory records it, and its faults. None means that the driver cannot tell."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._base.glossary import Glossary

RESET = "Once its jobs have ended, reset it with `nvidia-smi --gpu-reset -i {card}`, or reboot the host."
RESET_OR_REPLACE = f"{RESET} If the fault returns, have the card replaced."
REPLACE = "Have the card replaced. `nvidia-bug-report.sh` collects what its vendor will ask for."
REBOOT = "Reboot the host."
RESEAT = "Reboot the host. If it is lost again, check its power, cooling and seating."


@dataclass(frozen=True)
class Fault:
    kind: str
    cause: str
    cure: str
    # Whether new work on the card is likely to fail. Only such a fault makes it unhealthy.
    is_disabling: bool = True

    def describe(self, card: str) -> str:
        verdict = "is unhealthy" if self.is_disabling else "needs attention"
        return f"The NVIDIA card at {card} {verdict}: {self.cause}. {self.cure}"


CARD_STATES: Glossary[str] = Glossary()
OK = CARD_STATES.define("ok", "The driver reports the card, with no fault that would make a job fail.")
UNHEALTHY = CARD_STATES.define(
    "unhealthy", "The driver reports a [fault](hardware.md#faults). `gpugate list` gives its cause and cure."
)
NO_DRIVER = CARD_STATES.define(
    "no_driver",
    "No driver is installed, the installed one does not support the card, or another driver holds it, such as "
    "`nouveau` or `vfio-pci`. Install one that supports it.",
)
DRIVER_BROKEN = CARD_STATES.define(
    "driver_broken",
    "The driver was upgraded without a reboot, its module is not loaded, or `nvidia-smi` gave no answer in 60 "
    "seconds. Reboot, or repair the module.",
)
LOST = CARD_STATES.define(
    "lost",
    "The card has fallen off the bus, or the driver works but cannot reach it. Reboot, then check power and cooling.",
)
ABSENT = CARD_STATES.define(
    "absent", "The card is in the recorded inventory, but no longer in the machine. Only reports have this state."
)
# The states in which the driver answers for a card.
WORKING = (OK, UNHEALTHY)


@dataclass(frozen=True)
class MigInstance:
    index: int | None
    gpu_instance_id: int | None
    compute_instance_id: int | None
    memory_mib: int | None
    uuid: str | None = None
    profile: str | None = None


@dataclass(frozen=True)
class Gpu:
    vendor: str
    name: str
    state: str = OK
    uuid: str | None = None
    pci_address: str | None = None
    driver_version: str | None = None
    memory_mib: int | None = None
    cuda_version: str | None = None
    brand: str | None = None
    compute_capability: str | None = None
    mig_enabled: bool | None = None
    # What ROCm compiles for, such as gfx90a.
    target: str | None = None
    mig_instances: tuple[MigInstance, ...] = ()
    device_nodes: tuple[str, ...] = ()
    cdi_names: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()


@dataclass(frozen=True)
class Detection:
    gpus: list[Gpu] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
