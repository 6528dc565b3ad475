"""One card, as the inventory records it, and its faults. None means that the driver cannot tell."""

from __future__ import annotations

from dataclasses import dataclass, field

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


OK = "ok"
UNHEALTHY = "unhealthy"
NO_DRIVER = "no_driver"
DRIVER_BROKEN = "driver_broken"
LOST = "lost"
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
