"""Making sure, after the reboot, that the new driver serves every card that the old one did."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._cdi.cards import beyond
from ..._cdi.names import NVIDIA_KIND
from ..._common import paths
from ..._common.changes import Changes
from ..._common.errors import GpugateError
from ..._declaration.driver import DriverRequest
from ..._enforcement.live_devices import read_live_devices
from ..._grants.outages import read_maintenance
from ..._hardware.detect.gpu import WORKING
from ..._hardware.detect.machine import DRIVER_TIMEOUT, read_machine
from ..._hardware.inventory import record_inventory
from ..._hardware.specs.reconcile import update_specs
from ..._hardware.specs.refresh import read_stored_settings
from ..._system import systemd
from ..._system.host_config import read_host_config
from .plan import nvidia_cards
from .record import Upgrade, read_upgrade
from .trial import trial_engine, try_card

FABRIC_MANAGER = "nvidia-fabricmanager.service"
# A host answers on SSH before its cards have started, and before they have joined their fabric.
_START_SECONDS = 180
_PAUSE_SECONDS = 5


def verify(request: DriverRequest, changes: Changes) -> dict[str, Any]:
    upgrade = read_upgrade() or Upgrade()
    excused = {card for cards in read_maintenance(paths.MAINTENANCE).drain.values() for card in cards}
    deadline = time.monotonic() + _START_SECONDS
    while _findings(request.version, upgrade, excused) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)
    update_specs(read_machine(), read_stored_settings(), changes)
    inventory = record_inventory(read_machine(), Path(read_host_config().inventory_path), DRIVER_TIMEOUT, changes)
    if findings := _findings(request.version, upgrade, excused):
        raise GpugateError(" ".join(dict.fromkeys([*findings, *inventory["problems"]])))
    if changes.check_mode:
        return {"tried": []}
    cards = [gpu for gpu in inventory["gpus"] if gpu["vendor"] == "nvidia" and gpu["state"] in WORKING]
    passed, failures = _try_cards([gpu["uuid"] for gpu in cards])
    excused |= {uuid for uuid, faults in upgrade.cards.items() if faults}
    # A reboot takes away its instances, and so its names.
    excused |= {gpu["uuid"] for gpu in cards if gpu["mig_enabled"] and not gpu["mig_instances"]}
    changes.warnings += [failure for uuid, failure in failures.items() if uuid in excused]
    changes.failure = " ".join(failure for uuid, failure in failures.items() if uuid not in excused) or None
    return {"tried": passed}


def regressions(driver: str, upgrade: Upgrade, gpus: Sequence[Mapping[str, Any]], excused: set[str]) -> Iterator[str]:
    """A card that was sick before, or that gpugate_drain names, holds up no upgrade."""
    working = {gpu["uuid"]: gpu for gpu in gpus if gpu["state"] in WORKING}
    loaded = next((gpu["driver_version"] for gpu in working.values()), None)
    if loaded != driver:
        yield f"Driver {loaded or 'none'} is loaded, and not {driver}. See `dkms status` and `dmesg`."
        return
    for uuid in sorted(set(upgrade.cards) - excused):
        if uuid not in working:
            yield f"The card {uuid} worked before the upgrade, and the new driver does not serve it."
        elif any(each["is_disabling"] and each["kind"] not in upgrade.cards[uuid] for each in working[uuid]["faults"]):
            yield f"The card {uuid} has a fault that it did not have before the upgrade."


def _findings(driver: str, upgrade: Upgrade, excused: set[str]) -> list[str]:
    findings = list(regressions(driver, upgrade, nvidia_cards(), excused))
    if upgrade.had_fabric_manager and not systemd.running_units(FABRIC_MANAGER):
        findings.append(
            f"The fabric manager ran before the upgrade, and does not now. See `journalctl -u {FABRIC_MANAGER}`."
        )
    return findings


def _try_cards(cards: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the names that worked, and what went wrong with each other card."""
    live = read_live_devices()
    devices = [device for name, device in live.catalog.devices.items() if name.startswith(f"{NVIDIA_KIND}=")]
    names = sorted((device.name for device in devices), key=lambda name: name.endswith("=all"))
    passed, failures = [], {}
    with trial_engine({file for device in devices for file in device.mounts}) as engine:
        for card in cards:
            name = next((name for name in names if not beyond(live.card_map.of_name(name), [card])), "")
            if failure := try_card(engine, name, card) if name else f"No spec names the card {card}.":
                failures[card] = failure
            else:
                passed.append(name)
    return passed, failures
