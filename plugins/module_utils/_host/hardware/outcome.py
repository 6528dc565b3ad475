"""Turning collected changes into a module's result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..repos.changes import Changes


def outcome(changes: Changes, warn: Callable[[str], object]) -> dict[str, Any]:
    for warning in changes.warnings:
        warn(warning)
    return {"changed": bool(changes.actions), "actions": changes.actions, "diff": changes.diff()}
