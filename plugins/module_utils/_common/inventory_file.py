"""The recorded inventory, as its readers see it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .documents import read_document

INVENTORY_FORMAT = 1


def read_inventory(path: Path) -> dict[str, Any] | None:
    return read_document(path, INVENTORY_FORMAT, "Remove it, and run site.yml to record it again.")
