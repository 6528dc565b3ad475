"""Setting up what regenerates the specs between runs: NVIDIA's refresh unit, and gpugate's own at boot.

Neither needs a systemd reload. NVIDIA's unit reads its settings at each start, and ours first runs at the next boot.
"""

from __future__ import annotations

import json
import os
import shlex
from dataclasses import asdict
from pathlib import Path

from ..._common.changes import Changes
from ..._common.errors import GpugateError
from ..._common.files import make_directory, read_text, to_json
from ..._common.paths import CDI_DIR, CONFIG_DIR, PROGRAM_DIR, UNIT_DIR
from ..._system import systemd
from ..._system.python import lasting_python
from ..detect.machine import Machine
from .nvidia_spec import NVIDIA_FILE
from .reconcile import holding_specs, rival_nvidia_spec, update_nvidia_spec
from .refresh_env import ENV_FILE, with_output
from .settings import SpecSettings, read_spec_settings, wants_toolkit

SETTINGS_FILE = CONFIG_DIR / "cdi-refresh.json"
SETTINGS_FORMAT = 1
NVIDIA_SERVICE = "nvidia-cdi-refresh.service"
NVIDIA_TRIGGER = "nvidia-cdi-refresh.path"

_PROGRAM = PROGRAM_DIR / "refresher.pyz"
_UNIT = UNIT_DIR / "gpugate-cdi-refresh.service"
_UNIT_LINK = UNIT_DIR / "multi-user.target.wants" / _UNIT.name
_VOLATILE_SPEC = Path("/run/cdi") / NVIDIA_FILE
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
        changes.write(machine.path(SETTINGS_FILE), to_json({"format": SETTINGS_FORMAT, **asdict(settings)}))
        unit = _UNIT_TEXT.format(python=shlex.quote(lasting_python(python)), program=_PROGRAM)
        changes.write(machine.path(_UNIT), unit)
        if not machine.path(_UNIT_LINK).is_symlink():
            changes.do(f"enable {_UNIT.name}", _enable, machine.path(_UNIT_LINK))


def read_stored_settings(file: Path = SETTINGS_FILE) -> SpecSettings:
    stored = json.loads(file.read_text())
    # Releases before 1.1.0 wrote format 1 without saying so.
    if not isinstance(stored, dict) or stored.get("format", 1) != SETTINGS_FORMAT:
        raise GpugateError(f"{file} is damaged, or was written by a newer release. Run site.yml.")
    return read_spec_settings(stored)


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
