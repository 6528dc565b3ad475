"""The entry point of refresher.pyz, which fits the CDI specs to the hardware at boot, and waits for slow drivers."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .._common.changes import Changes
from .._common.errors import GpugateError
from .._hardware.detect.drm_cards import is_starting
from .._hardware.detect.machine import read_machine
from .._hardware.specs.reconcile import update_specs
from .._hardware.specs.refresh import NVIDIA_SERVICE, NVIDIA_TRIGGER, read_stored_settings
from .._hardware.specs.settings import manages_nvidia_spec
from .._system import systemd

log = logging.getLogger(__name__)

# Seconds between attempts: often while a driver is likely to be starting, then seldom. About an hour in all.
_PAUSES = (*[2] * 45, *[10] * 21, *[60] * 55)


def main(argv: Sequence[str]) -> int:
    logging.basicConfig(format="gpugate: %(message)s", level=logging.INFO)
    refresher = _Refresher()
    try:
        for pause in _PAUSES:
            if refresher.attempt():
                return 0
            time.sleep(pause)
    except (GpugateError, OSError, ValueError) as error:
        log.error("Cannot refresh the CDI specs; site.yml sets this unit up again. %s", error)
        return 1
    log.warning("A GPU's driver did not come up within an hour. Once it has, run site.yml.")
    return 0


@dataclass
class _Refresher:
    is_nvidia_done: bool = False
    said: set[str] = field(default_factory=set)

    def attempt(self) -> bool:
        """Return whether there is nothing left to wait for."""
        # Read anew each time: a run of site.yml may change the settings meanwhile.
        settings = read_stored_settings()
        if self.is_nvidia_done:
            # Generating wakes every card, which is too much to repeat for another maker's sake.
            settings = replace(settings, nvidia="false")
        machine, changes = read_machine(), Changes(check_mode=False)
        is_current = update_specs(machine, settings, changes)
        if is_current and manages_nvidia_spec(machine, settings):
            _revive_nvidia_units()
            self.is_nvidia_done = True
        waiting = [f"Waiting for a driver for {card.address}." for card in machine.cards if is_starting(card)]
        for remark in (*changes.actions, *changes.warnings, *waiting):
            if remark not in self.said:
                log.info("%s", remark)
                self.said.add(remark)
        return is_current and not waiting


def _revive_nvidia_units() -> None:
    """A slow driver drives them into their start limit, after which they would miss the next driver upgrade."""
    units = systemd.show([NVIDIA_SERVICE, NVIDIA_TRIGGER], "ActiveState")
    failed = [unit for unit, properties in units.items() if properties["ActiveState"] == ["failed"]]
    systemd.act("reset-failed", failed)
    if NVIDIA_TRIGGER in failed:
        systemd.systemctl("start", "--no-block", NVIDIA_TRIGGER)
