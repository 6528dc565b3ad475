"""The recorded inventory, checked before anything is built on it."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import Any

from .._base.codec import read_document
from .._base.errors import GpugateError
from .._base.times import read_time
from .gpu import Fault

INVENTORY_FORMAT = 1
INVENTORY_CURE = "Run site.yml to record it again, once you have moved it away."


def read_inventory(path: Path) -> dict[str, Any] | None:
    return read_document(path, INVENTORY_FORMAT, INVENTORY_CURE)


_OPTIONAL_TEXTS = ("uuid", "pci_address", "driver_version", "cuda_version")


def read_record(path: Path) -> dict[str, Any]:
    inventory = read_inventory(path)
    if inventory is None:
        raise GpugateError(f"There is no inventory at {path}. Run site.yml to record it.")
    try:
        if _is_whole(inventory):
            return inventory
    except (KeyError, TypeError, ValueError):
        pass
    raise GpugateError(f"{path} is unreadable (a field is missing or wrong). {INVENTORY_CURE}")


def age_seconds(inventory: dict[str, Any], now: datetime) -> int:
    return int((now - read_time(inventory["recorded_at"])).total_seconds())


def _is_whole(inventory: dict[str, Any]) -> bool:
    return (
        _are_texts([inventory["platform"], inventory["recorded_at"], *inventory["cdi_devices"], *inventory["problems"]])
        and bool(read_time(inventory["recorded_at"]))
        and isinstance(inventory["gpus"], list)
        and all(map(_is_card, inventory["gpus"]))
    )


def _is_card(gpu: dict[str, Any]) -> bool:
    return (
        _are_texts([gpu["vendor"], gpu["name"], gpu["state"], *gpu["device_nodes"]])
        and _are_texts([gpu[key] for key in _OPTIONAL_TEXTS if gpu[key] is not None])
        and all(Fault(**fault) for fault in gpu.get("faults", ()))
        and isinstance(gpu["memory_mib"], (int, type(None)))
    )


def _are_texts(values: list[object]) -> bool:
    return all(isinstance(value, str) for value in values)
