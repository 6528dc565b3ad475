"""The entry point of refresher.pyz, which fits the CDI specs to the hardware at boot, and waits for slow drivers."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Sequence

from .._common.errors import GpugateError
from .._host import systemd
from .._host.hardware.drm_cards import is_starting
from .._host.hardware.machine import look_at
from .._host.hardware.refresh import NVIDIA_SERVICE, NVIDIA_TRIGGER, SETTINGS_FILE
from .._host.hardware.spec_settings import SpecSettings, manages_nvidia_spec, read_spec_settings
from .._host.hardware.spec_upkeep import update_specs
from .._host.repos.changes import Changes

log = logging.getLogger(__name__)

# Seconds between attempts: often while a driver is likely to be starting, then seldom. About an hour in all.
_PAUSES = (*[2] * 45, *[10] * 21, *[60] * 55)


def main(argv: Sequence[str]) -> int:
    logging.basicConfig(format="gpugate: %(message)s", level=logging.INFO)
    said: set[str] = set()
    for pause in _PAUSES:
        try:
            # Read anew each time: a run of site.yml may change the settings while this waits.
            is_settled, remarks = _attempt(read_spec_settings(json.loads(SETTINGS_FILE.read_text())))
        except (GpugateError, OSError, ValueError) as error:
            log.error("Cannot refresh the CDI specs: %s Run site.yml.", f"{error}".rstrip(".") + ".")
            return 1
        for remark in remarks:
            if remark not in said:
                log.info("%s", remark)
        if is_settled:
            return 0
        said.update(remarks)
        time.sleep(pause)
    log.warning("A GPU's driver did not come up within an hour. Once it has, run site.yml.")
    return 0


def _attempt(settings: SpecSettings) -> tuple[bool, list[str]]:
    machine, changes = look_at(), Changes(check_mode=False)
    is_current = update_specs(machine, settings, changes)
    if is_current and manages_nvidia_spec(machine, settings):
        _revive_nvidia_units()
    waiting = [f"Waiting for the driver of the card at {card.address}." for card in machine.cards if is_starting(card)]
    return is_current and not waiting, [*changes.actions, *changes.warnings, *waiting]


def _revive_nvidia_units() -> None:
    """A slow driver drives them into their start limit, after which they would miss the next driver upgrade."""
    units = systemd.show([NVIDIA_SERVICE, NVIDIA_TRIGGER], "ActiveState")
    failed = [unit for unit, properties in units.items() if properties["ActiveState"] == ["failed"]]
    systemd.act("reset-failed", failed)
    if NVIDIA_TRIGGER in failed:
        systemd.systemctl("start", "--no-block", NVIDIA_TRIGGER)
