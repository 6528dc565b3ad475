"""A spec that defines one name for several devices, with all that the engine would give for their own names."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .spec_schema import validated
from .spec_yaml import InvalidSpecError, parse
from .specs import Device


def alias_spec(name: str, devices: Sequence[Device]) -> dict[str, Any]:
    specs = [_spec(Path(device.spec_file).read_text(encoding="utf-8-sig", errors="replace")) for device in devices]
    parts = [spec.get("containerEdits", {}) for spec in specs]
    for device, spec in zip(devices, specs):
        own = [each["containerEdits"] for each in spec["devices"] if f"{spec['kind']}={each['name']}" == device.name]
        if not own:
            raise InvalidSpecError(f"{device.spec_file} no longer defines {device.name}.")
        parts += own
    edits: dict[str, Any] = {}
    for section, entries in (item for part in parts for item in part.items()):
        before = edits.get(section, [])
        edits[section] = [*before, *(e for e in entries if e not in before)] if isinstance(entries, list) else entries
    kind, _separator, own_name = name.partition("=")
    version = max(spec["cdiVersion"].removeprefix("v") for spec in specs)
    return {"cdiVersion": version, "kind": kind, "devices": [{"name": own_name, "containerEdits": edits}]}


@functools.lru_cache(maxsize=4)
def _spec(text: str) -> dict[str, Any]:
    return validated(parse(text), None)
