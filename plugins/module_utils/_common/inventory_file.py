"""The recorded inventory, as its readers see it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .documents import read_document

INVENTORY_FORMAT = 1
INVENTORY_CURE = "Run site.yml to record it again, once you have moved it away."


def read_inventory(path: Path) -> dict[str, Any] | None:
    return read_document(path, INVENTORY_FORMAT, INVENTORY_CURE)
