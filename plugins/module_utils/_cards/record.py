"""The recorded inventory. Its shape is documented, so it is handed on as plain data once the codec has checked it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from .._base.codec import Codec, encode
from .._base.errors import GpugateError
from .._base.times import read_time
from .gpu import Gpu

INVENTORY_FORMAT = 1


@dataclass(frozen=True)
class Inventory:
    recorded_at: datetime
    platform: str
    # The processor, as uname names it.
    machine: str
    gpus: tuple[Gpu, ...]
    cdi_devices: tuple[str, ...]
    problems: tuple[str, ...]

    def to_record(self) -> dict[str, Any]:
        return {"format": INVENTORY_FORMAT, **encode(self)}


INVENTORY_CODEC = Codec(Inventory, INVENTORY_FORMAT, "Run site.yml to record it again, once you have moved it away.")


def read_inventory(path: Path) -> dict[str, Any] | None:
    inventory = INVENTORY_CODEC.read(path)
    return inventory.to_record() if inventory else None


def read_record(path: Path) -> dict[str, Any]:
    """For those who cannot do without it."""
    inventory = read_inventory(path)
    if inventory is None:
        raise GpugateError(f"There is no inventory at {path}. Run site.yml to record it.")
    return inventory


def age_seconds(inventory: dict[str, Any], now: datetime) -> int:
    return int((now - read_time(inventory["recorded_at"])).total_seconds())
