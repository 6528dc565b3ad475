"""Keeping the specs in /etc/cdi true to the hardware.

Trouble with a driver is a warning and never a failure, so that the rest of a run can still revoke grants.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path

from ..._cdi.names import NVIDIA_KIND
from ..._cdi.spec_yaml import InvalidSpecError, MissingYamlError, parse
from ..._cdi.specs import devices_of, spec_files
from ..._common.changes import Changes
from ..._common.commands import find_program
from ..._common.errors import GpugateError
from ..._common.files import locked_unless, read_text, write_atomically
from ..._common.paths import CDI_DIR, CONFIG_DIR, RUN_DIR
from ..._system.docker.version import installed_engine_version
from ..detect.machine import DRIVER_TIMEOUT, KFD_NODE, Machine
from . import nvidia_spec, own_specs
from .nvidia_spec import NVIDIA_FILE
from .settings import SpecSettings, manages_nvidia_spec

_OWN_FILES = (own_specs.DRI_FILE, own_specs.AMD_FILE)


def holding_specs(machine: Machine, changes: Changes) -> contextlib.AbstractContextManager[None]:
    return locked_unless(changes.check_mode, machine.path(RUN_DIR / "specs.lock"))


def update_specs(machine: Machine, settings: SpecSettings, changes: Changes, timeout: float = DRIVER_TIMEOUT) -> bool:
    """Return False where trying again later may do better."""
    with holding_specs(machine, changes):
        _update_own(machine, changes, own_specs.DRI_FILE, settings.dri_kind, own_specs.dri_devices(machine))
        kfd = [KFD_NODE] if machine.path(KFD_NODE).exists() else []
        _update_own(machine, changes, own_specs.AMD_FILE, settings.amd_kind, own_specs.amd_devices(machine), kfd)
        return update_nvidia_spec(machine, changes, timeout) if manages_nvidia_spec(machine, settings) else True


def remove_own_specs(machine: Machine, changes: Changes) -> None:
    with holding_specs(machine, changes):
        for name in _OWN_FILES:
            changes.remove(machine.path(CDI_DIR / name))


def rival_nvidia_spec(machine: Machine, check_mode: bool) -> str | None:
    """Say why nvidia.yaml must not be written, if another file defines its names: the engine would resolve neither."""
    rival = _names_of_others(machine, check_mode).get(f"{NVIDIA_KIND}=all")
    if rival is None:
        return None
    return (
        f"{rival} defines {NVIDIA_KIND} names, so {CDI_DIR / NVIDIA_FILE} is left alone. "
        "Remove that file, or keep it up yourself and set gpugate_install_nvidia_toolkit: false."
    )


def update_nvidia_spec(machine: Machine, changes: Changes, timeout: float = DRIVER_TIMEOUT) -> bool:
    path = machine.path(CDI_DIR / NVIDIA_FILE)
    if rival := rival_nvidia_spec(machine, changes.check_mode):
        changes.warnings.append(rival)
        return True
    if not find_program("nvidia-ctk"):
        if changes.check_mode and machine.nvidia_smi:
            changes.actions.append(f"write {path}, once the toolkit is installed")
        elif not changes.check_mode:
            changes.warnings.append(f"{path} was not generated: nvidia-ctk is missing. Run the nvidia_toolkit role.")
        return True
    try:
        text = _generate_valid(machine, changes, timeout)
    except MissingYamlError:
        raise
    except GpugateError as error:
        outcome = "is kept as it was" if path.exists() else "was not generated"
        changes.warnings.append(f"{path} {outcome}. {error} Mend the driver or the card, then run again.")
        return False
    _keep_the_first(machine, path, text, changes)
    changes.write(path, text)
    if nvidia_spec.UVM_NODE in nvidia_spec.missing_control_nodes(machine) and not changes.check_mode:
        changes.warnings.append("CUDA needs /dev/nvidia-uvm, which is missing. Run `modprobe nvidia-uvm` to see why.")
        return False
    return True


def _keep_the_first(machine: Machine, path: Path, text: str, changes: Changes) -> None:
    """The spec that a host had before gpugate came may hold somebody's edits. No engine reads the copy's name."""
    before, copy = read_text(path), path.with_name(f"{path.name}.before-gpugate")
    if before not in (None, text) and not (copy.exists() or machine.path(CONFIG_DIR).exists()):
        changes.do(f"keep {path} as {copy}", write_atomically, copy, before)


def _generate_valid(machine: Machine, changes: Changes, timeout: float) -> str:
    text = nvidia_spec.generate(machine, timeout)
    made = nvidia_spec.missing_control_nodes(machine)
    if made and not changes.check_mode:
        nvidia_spec.create_control_nodes(machine, timeout)
        made = [node for node in made if machine.path(node).exists()]
        text = nvidia_spec.generate(machine, timeout) if made else text
    changes.actions += [f"create {node}, and add it to the spec" for node in made]
    try:
        with _sparing_pyyaml(changes.check_mode):
            devices_of(parse(text), NVIDIA_FILE, installed_engine_version())
    except InvalidSpecError as error:
        raise GpugateError(f"Docker would reject the new spec: {error}. A newer engine may read it.") from error
    return text


def _update_own(
    machine: Machine,
    changes: Changes,
    file_name: str,
    kind: str,
    devices: own_specs.NodesByDevice,
    shared_nodes: Sequence[str] = (),
) -> None:
    taken = _names_of_others(machine, changes.check_mode) if devices else {}
    free = {name: nodes for name, nodes in devices.items() if f"{kind}={name}" not in taken}
    changes.warnings.extend(
        f"{taken[f'{kind}={name}']} defines {kind}={name}, so gpugate does not. Remove that file to change this."
        for name in devices
        if name not in free
    )
    path = machine.path(CDI_DIR / file_name)
    if free:
        changes.write(path, own_specs.render_spec(kind, free, shared_nodes))
    else:
        changes.remove(path)


def _names_of_others(machine: Machine, check_mode: bool) -> dict[str, Path]:
    names = {}
    for path in spec_files(machine.path(CDI_DIR)):
        if path.name not in (NVIDIA_FILE, *_OWN_FILES):
            with contextlib.suppress(InvalidSpecError), _sparing_pyyaml(check_mode):
                names.update({device.name: path for device in devices_of(parse(read_text(path) or ""), str(path))})
    return names


def _sparing_pyyaml(check_mode: bool) -> contextlib.AbstractContextManager[None, bool | None]:
    """Check mode has not installed the PyYAML that a real run would have by now."""
    return contextlib.suppress(MissingYamlError) if check_mode else contextlib.nullcontext()
