"""Keeping the specs fresh: the units, and refresher.pyz, which waits for slow drivers at boot.

Neither needs a systemd reload. NVIDIA's unit reads its settings at each start, and ours first runs at the next boot.
"""

from __future__ import annotations

import logging
import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._base.changes import Changes
from .._base.codec import Codec
from .._base.errors import GpugateError
from .._base.files import make_directory, read_text
from .._base.paths import CDI_DIR, CONFIG_DIR, PROGRAM_DIR, REFRESH_CONFIG, UNIT_DIR
from .._declare.variables import SpecSettings
from .._system import systemd
from .._system.machine import lasting_python
from .detect import is_starting
from .machine import Machine, read_machine
from .specs import (
    ENV_FILE,
    NVIDIA_FILE,
    holding_specs,
    manages_nvidia_spec,
    rival_nvidia_spec,
    update_nvidia_spec,
    update_specs,
    wants_toolkit,
    with_output,
)

log = logging.getLogger(__name__)

SETTINGS_FILE = REFRESH_CONFIG
_SETTINGS = Codec(SpecSettings, 1, "Run site.yml.")
NVIDIA_SERVICE = "nvidia-cdi-refresh.service"
NVIDIA_TRIGGER = "nvidia-cdi-refresh.path"

_PROGRAM = PROGRAM_DIR / "refresher.pyz"
_UNIT = UNIT_DIR / "gpugate-cdi-refresh.service"
_UNIT_LINK = UNIT_DIR / "multi-user.target.wants" / _UNIT.name
_VOLATILE_SPEC = Path("/run/cdi") / NVIDIA_FILE
# Seconds between attempts: often while a driver is likely to be starting, then seldom. About an hour in all.
_PAUSES = (*[2] * 45, *[10] * 21, *[60] * 55)
_NVIDIA_UNIT_DIRS = (UNIT_DIR, Path("/lib/systemd/system"), Path("/usr/lib/systemd/system"))

# No mount namespace: the unit has to see, and make, the machine's own device nodes.
_UNIT_TEXT = """\
# Managed by gpugate.
[Unit]
Description=Fit the CDI specs to the GPUs that this boot found
After=systemd-modules-load.service nvidia-persistenced.service nvidia-fabricmanager.service
# MIG instances are made anew at each boot.
After=nvidia-mig-manager.service

[Service]
Type=exec
ExecStart={python} -I {program}
NoNewPrivileges=yes
LockPersonality=yes
RestrictAddressFamilies=AF_UNIX AF_NETLINK
RestrictRealtime=yes

[Install]
WantedBy=multi-user.target
"""


def set_up_refresh(machine: Machine, settings: SpecSettings, python: str, changes: Changes) -> None:
    with holding_specs(machine, changes):
        if wants_toolkit(settings.nvidia, machine) and _has_nvidia_unit(machine):
            _redirect_nvidia_unit(machine, changes)
        changes.write(machine.path(SETTINGS_FILE), _SETTINGS.text(settings))
        unit = _UNIT_TEXT.format(python=shlex.quote(lasting_python(python)), program=_PROGRAM)
        changes.write(machine.path(_UNIT), unit)
        if not machine.path(_UNIT_LINK).is_symlink():
            changes.do(f"enable {_UNIT.name}", _enable, machine.path(_UNIT_LINK))


def read_ledgerd_settings(file: Path = SETTINGS_FILE) -> SpecSettings:
    settings = _SETTINGS.read(file)
    if settings is None:
        raise GpugateError(f"{file} is missing. Run site.yml.")
    return settings


def remove_refresh(machine: Machine, changes: Changes) -> None:
    """NVIDIA's unit stays pointed at /etc/cdi, so that the spec which stays there is kept fresh."""
    if systemd.running_units(_UNIT.name):
        changes.do(f"stop {_UNIT.name}", systemd.systemctl, "stop", _UNIT.name)
    with holding_specs(machine, changes):
        for path in (_UNIT_LINK, _UNIT, SETTINGS_FILE, _PROGRAM):
            changes.remove(machine.path(path))
    for folder in (CONFIG_DIR, PROGRAM_DIR):
        changes.remove_if_empty(machine.path(folder))


def _has_nvidia_unit(machine: Machine) -> bool:
    return any(machine.path(folder / NVIDIA_SERVICE).is_file() for folder in _NVIDIA_UNIT_DIRS)


def _redirect_nvidia_unit(machine: Machine, changes: Changes) -> None:
    if rival := rival_nvidia_spec(machine, changes.check_mode):
        changes.warnings.append(rival)
        return
    env_file = Path(os.path.realpath(machine.path(ENV_FILE)))
    mode = env_file.stat().st_mode & 0o777 if env_file.exists() else 0o644
    changes.write(env_file, with_output(read_text(env_file) or "", CDI_DIR / NVIDIA_FILE), mode)

    folder = machine.path(CDI_DIR)
    if folder.exists() and folder.stat().st_uid != os.geteuid():
        changes.warnings.append(f"{NVIDIA_SERVICE} cannot write to {CDI_DIR}. Run `chown root: {CDI_DIR}`.")
    if machine.path(_VOLATILE_SPEC).exists():
        _retire_volatile_spec(machine, changes)


def _retire_volatile_spec(machine: Machine, changes: Changes) -> None:
    """Nothing refreshes that copy any more, and it would override /etc/cdi for the machine's own Docker."""
    is_fresh = update_nvidia_spec(machine, changes)
    # Containers on the machine's own Docker may depend on its names, so it goes only once they have another home.
    if machine.path(CDI_DIR / NVIDIA_FILE).exists() or (is_fresh and changes.check_mode):
        changes.remove(machine.path(_VOLATILE_SPEC))


def _enable(link: Path) -> None:
    make_directory(link.parent)
    link.symlink_to(_UNIT)


def main(argv: Sequence[str]) -> int:
    logging.basicConfig(format="gpugate: %(message)s", level=logging.INFO)
    refresher = _Refresher()
    try:
        for pause in _PAUSES:
            if refresher.attempt():
                return 0
            time.sleep(pause)
    except (GpugateError, OSError) as error:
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
        settings = read_ledgerd_settings()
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
