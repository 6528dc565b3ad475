"""Publishing the cards as CDI specs: NVIDIA's by nvidia-ctk, and other makers' by our own.

Trouble with a driver is a warning and never a failure, so that the rest of a run can still revoke grants.
"""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from .._base.cdi_names import NVIDIA_KIND
from .._base.changes import Changes
from .._base.commands import find_program, run
from .._base.errors import GpugateError
from .._base.files import locked_unless, read_text, to_json, write_atomically
from .._base.paths import CDI_DIR, CONFIG_DIR, RUN_DIR
from .._declare.variables import SpecSettings
from .._system.engine.programs import installed_engine_version
from .catalog import devices_of, spec_files
from .cdi_format import InvalidSpecError, MissingYamlError, parse
from .detect import render_nodes_of
from .machine import DRIVER_TIMEOUT, KFD_NODE, WSL_LIBRARY_DIR, Machine

ENV_FILE = Path("/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env")
OUTPUT_VARIABLE = "NVIDIA_CTK_CDI_OUTPUT_FILE_PATH"

_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?P<name>[A-Za-z_]\w*)[ \t]*=[ \t]*
    (?: "(?P<double>(?:\\.|[^"\\])*)" | '(?P<single>[^']*)' | (?P<bare>(?:\\.|[^\\\r\n])*) )""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)


def read_variables(text: str) -> dict[str, str]:
    """The last assignment of a name wins."""
    return {found["name"]: _value(found) for found in _ASSIGNMENT.finditer(text)}


def with_output(text: str, path: Path) -> str:
    """Return the file's text with the spec sent to `path`, and every other line as it was."""
    variables = read_variables(text)
    if variables.get(OUTPUT_VARIABLE) == str(path):
        return text
    line = f"{OUTPUT_VARIABLE}={path}"
    if OUTPUT_VARIABLE in variables:
        return _ASSIGNMENT.sub(lambda found: line if found["name"] == OUTPUT_VARIABLE else found[0], text)
    # The empty line ends a last line that is unfinished or continued.
    return f"{text}\n{line}\n" if text else f"{line}\n"


def _value(found: re.Match[str]) -> str:
    if found["single"] is not None:
        return found["single"]
    escaped = found["bare"].rstrip() if found["double"] is None else found["double"]
    return re.sub(r"\\\n|\\(.)", lambda escape: escape[1] or "", escaped)


def wants_toolkit(choice: str, machine: Machine) -> bool:
    return choice == "true" or (choice == "auto" and machine.has_nvidia_gpu)


def manages_nvidia_spec(machine: Machine, settings: SpecSettings) -> bool:
    # Some NVIDIA GPUs are on no PCI bus, and show only through their driver.
    return wants_toolkit(settings.nvidia, machine) and (machine.has_nvidia_gpu or machine.nvidia_smi is not None)


NVIDIA_FILE = "nvidia.yaml"
UVM_NODE = "/dev/nvidia-uvm"
CONTROL_NODES = ("/dev/nvidiactl", "/dev/nvidia-modeset", UVM_NODE, "/dev/nvidia-uvm-tools")

_LOGGED_ERROR = re.compile(r'level=(?:error|fatal) msg="(.*)"')


def missing_control_nodes(machine: Machine) -> list[str]:
    """The driver makes these only on demand, and the generator leaves a missing one out without a word."""
    # WSL and a Jetson, which show no card on the PCI bus, have other drivers and other nodes.
    return [node for node in CONTROL_NODES if machine.cards_of("nvidia") and not machine.path(node).exists()]


def create_control_nodes(machine: Machine, timeout: float) -> None:
    # Where this fails, the generator has more to say about why.
    create = (*_nvidia_ctk(machine), "system", "create-device-nodes", "--control-devices")
    # A driver for compute alone has no modeset module, and the first form gives up where any module is missing.
    if run(*create, "--load-kernel-modules", timeout=timeout, check=False).code:
        run(*create, timeout=timeout, check=False)


def generate(machine: Machine, timeout: float) -> str:
    with tempfile.TemporaryDirectory(prefix="gpugate-") as folder:
        aside = Path(folder, NVIDIA_FILE)
        mode = ["--mode=wsl"] if machine.is_wsl else []
        output = run(*_nvidia_ctk(machine), "cdi", "generate", f"--output={aside}", *mode, timeout=timeout, check=False)
        text = read_text(aside)
    if output.code or text is None:
        raise GpugateError(f"nvidia-ctk says: {failure_in(output.stderr)}.")
    return text


def failure_in(log: str) -> str:
    """Pick the cause out of the generator's log, which is long even when all is well."""
    errors = _LOGGED_ERROR.findall(log) or log.strip().splitlines() or ["nothing, and wrote no spec"]
    return str(errors[-1]).replace('\\"', '"').rstrip(".")


def _nvidia_ctk(machine: Machine) -> list[str]:
    # The same settings as NVIDIA's refresh unit, or the two would keep replacing each other's spec.
    variables = read_variables(read_text(machine.path(ENV_FILE)) or "")
    if machine.is_wsl:
        # WSL adds this folder to the linker's path on some distributions only.
        search_path = (variables.get("LD_LIBRARY_PATH"), WSL_LIBRARY_DIR)
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, search_path))
    return ["env", *(f"{name}={value}" for name, value in variables.items()), "nvidia-ctk"]


DRI_FILE = "gpugate-dri.json"
AMD_FILE = "gpugate-amd.json"

NodesByDevice = Mapping[str, Sequence[str]]


def dri_devices(machine: Machine) -> NodesByDevice:
    return {PurePosixPath(node).name: [node] for node in machine.render_nodes}


def amd_devices(machine: Machine) -> NodesByDevice:
    """Cards count in PCI order, working or not, so that one failed driver renames no other card."""
    cards = {
        f"gpu{number}": render_nodes_of(machine, card)
        for number, card in enumerate(machine.cards_of("amd"))
        if card.driver == "amdgpu" and card.render_nodes
    }
    return {**cards, "all": [node for nodes in cards.values() for node in nodes]} if cards else {}


def render_spec(kind: str, devices: NodesByDevice, shared_nodes: Sequence[str]) -> str:
    return to_json(
        {
            "cdiVersion": "0.6.0",
            "kind": kind,
            "annotations": {"managed-by": "gpugate"},
            "devices": [{"name": name, "containerEdits": _edits(nodes)} for name, nodes in devices.items()],
            "containerEdits": _edits(shared_nodes),
        }
    )


def _edits(nodes: Sequence[str]) -> dict[str, object]:
    # With no numbers, the engine asks the host, so none can go stale. The mode is the container's copy's: the host's
    # node belongs to a group that a container's user is not in.
    return {"deviceNodes": [{"path": node, "fileMode": 0o666, "permissions": "rw"} for node in nodes]}


_OWN_FILES = (DRI_FILE, AMD_FILE)


def holding_specs(machine: Machine, changes: Changes) -> contextlib.AbstractContextManager[None]:
    return locked_unless(changes.check_mode, machine.path(RUN_DIR / "specs.lock"))


def update_specs(machine: Machine, settings: SpecSettings, changes: Changes, timeout: float = DRIVER_TIMEOUT) -> bool:
    """Return False where trying again later may do better."""
    with holding_specs(machine, changes):
        _update_own(machine, changes, DRI_FILE, settings.dri_kind, dri_devices(machine))
        kfd = [KFD_NODE] if machine.path(KFD_NODE).exists() else []
        _update_own(machine, changes, AMD_FILE, settings.amd_kind, amd_devices(machine), kfd)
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
        "Remove that file, or maintain it yourself and set gpugate_install_nvidia_toolkit: false."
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
    if UVM_NODE in missing_control_nodes(machine) and not changes.check_mode:
        changes.warnings.append("CUDA needs /dev/nvidia-uvm, which is missing. Run `modprobe nvidia-uvm` to see why.")
        return False
    return True


def _keep_the_first(machine: Machine, path: Path, text: str, changes: Changes) -> None:
    """The spec that a host had before gpugate came may hold somebody's edits. No engine reads the copy's name."""
    before, copy = read_text(path), path.with_name(f"{path.name}.before-gpugate")
    if before not in (None, text) and not (copy.exists() or machine.path(CONFIG_DIR).exists()):
        changes.do(f"keep {path} as {copy}", write_atomically, copy, before)


def _generate_valid(machine: Machine, changes: Changes, timeout: float) -> str:
    text = generate(machine, timeout)
    made = missing_control_nodes(machine)
    if made and not changes.check_mode:
        create_control_nodes(machine, timeout)
        made = [node for node in made if machine.path(node).exists()]
        text = generate(machine, timeout) if made else text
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
    devices: NodesByDevice,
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
        changes.write(path, render_spec(kind, free, shared_nodes))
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
