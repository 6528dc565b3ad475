"""The variables that take cards out of service."""

from __future__ import annotations

from .._grants.outages import EVERY_CARD
from . import values
from .repos import device_name


def drain(value: object, where: str = "gpugate_drain") -> tuple[str, ...]:
    """Read CDI names, or `all`. `-e` gives a list as one text."""
    if str(value).strip().lower() in ("none", "false", "no", "[]"):
        return ()
    listed = value.strip().strip("[]").replace(",", " ").split() if isinstance(value, str) else value
    names = set(values.each(listed, where, _drained_name))
    return (EVERY_CARD,) if EVERY_CARD in names else tuple(sorted(names))


def on_unhealthy(value: object, where: str = "gpugate_on_unhealthy") -> str:
    return values.choice(value, where, ("report", "cordon"))


def _drained_name(value: object, where: str) -> str:
    if value is True:
        raise values.DeclarationError(where, "does not say what to drain. Write `all`, or names like nvidia.com/gpu=3.")
    return EVERY_CARD if str(value).strip().lower() == EVERY_CARD else device_name(value, where)
