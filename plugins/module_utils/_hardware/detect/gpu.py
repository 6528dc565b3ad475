"""One card, as the inventory records it. None means that the driver cannot say."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..health.fault import Fault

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
class Findings:
    gpus: list[Gpu] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
