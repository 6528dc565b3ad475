"""The variables that say what becomes of a job that has lost its card."""

from __future__ import annotations

from . import values


def on_revoke(value: object, where: str = "gpugate_on_revoke") -> str:
    return values.choice(value, where, ("report", "stop"))


def grace_seconds(value: object, where: str = "gpugate_revoke_grace_seconds") -> int:
    return values.whole_number(value, where, 0, 120)
