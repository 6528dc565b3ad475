"""Recording `gpugate_drain` and `gpugate_on_unhealthy`, which the host then acts on alone."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from .._base import paths
from .._base.cdi_names import nearest
from .._base.changes import Changes
from .._base.codec import DamagedError
from .._base.errors import GpugateError
from .._cards.catalog import CardMap
from .._cards.live import read_live_devices
from .ledger import Ledger
from .masks import align_masks
from .outages import EVERY_CARD, Maintenance, read_maintenance


def plan_maintenance(
    drain: Sequence[str] | None, on_unhealthy: str | None, specs_pending: bool, changes: Changes
) -> Maintenance:
    """What is None stays as it is."""
    recorded = _recorded()
    drained = recorded.drain if drain is None else {}
    if drain:
        known = {grant.device: sorted(grant.cards) for grant in Ledger(paths.GRANTS).read().grants}
        # A preview has not written the specs that may define the names.
        known.update({name: [] for name in drain if specs_pending and changes.check_mode})
        drained = drained_cards(drain, recorded.drain, known, read_live_devices().card_map, changes.warnings)
    wanted = Maintenance(drained, on_unhealthy or recorded.on_unhealthy)
    if wanted != Maintenance() and not changes.check_mode:
        require_current_programs("gpugate_drain or gpugate_on_unhealthy")
    return wanted


def drained_cards(
    names: Sequence[str],
    recorded: Mapping[str, Sequence[str]],
    granted: Mapping[str, Sequence[str]],
    card_map: CardMap,
    warnings: list[str],
) -> dict[str, list[str]]:
    """A drained card stays drained when its index passes to another, as happens when a sick one drops out."""
    drained = {}
    for name in names:
        if name != EVERY_CARD and not (name in card_map.names or name in recorded or name in granted):
            raise GpugateError(
                f"gpugate_drain names {name}, which no valid spec in /etc/cdi defines. Nothing was recorded. "
                f"The nearest valid names are: {', '.join(nearest(name, card_map.names)) or 'none'}."
            )
        before = set(map(card_map.best_name, recorded.get(name, ())))
        now = card_map.of_name(name) if name in card_map.names else set(granted.get(name, ()))
        drained[name] = sorted(before | now)
        if now and before - now:
            warnings.append(
                f"gpugate_drain: {name} has reached other cards since it was drained, so {', '.join(drained[name])} "
                "are all drained. To drain one alone, give its UUID name."
            )
    return drained


def require_current_programs(feature: str) -> None:
    """grants.yml and driver.yml ship no programs, and an older gate would admit to a drained card without a word."""
    if paths.GATE_PROGRAM.exists() and b"_access/outages.py" not in paths.GATE_PROGRAM.read_bytes():
        raise GpugateError(f"This host's gate is too old for {feature}. Nothing was recorded. Run site.yml.")


def record_maintenance(wanted: Maintenance, changes: Changes) -> None:
    if wanted == Maintenance() and not paths.MAINTENANCE.exists():
        return
    if changes.summary:
        changes.summary["before"] += _as_text(_recorded())
        changes.summary["after"] += _as_text(wanted)
    with contextlib.nullcontext() if changes.check_mode else Ledger(paths.GRANTS).lock():
        if wanted == Maintenance():
            changes.remove(paths.MAINTENANCE)
        else:
            changes.write(paths.MAINTENANCE, wanted.to_text())
        align_masks(changes)


def _recorded() -> Maintenance:
    try:
        return read_maintenance(paths.MAINTENANCE)
    except DamagedError:
        return Maintenance()


def _as_text(maintenance: Maintenance) -> str:
    return f"on_unhealthy: {maintenance.on_unhealthy}\n" + "".join(f"drain: {name}\n" for name in maintenance.drain)
