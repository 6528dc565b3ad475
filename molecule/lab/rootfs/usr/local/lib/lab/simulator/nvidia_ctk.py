"""A stand-in for nvidia-ctk: `cdi generate` and `system create-device-nodes`."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from . import lab_hardware
from .layout import Node, layout
from .machine import LIBRARY_DIR, Card, Machine, load, replace_file

_SOCKETS = ("/run/nvidia-fabricmanager/socket", "/run/nvidia-persistenced/socket")
_SHARED_NODES = ("/dev/nvidia-modeset", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidiactl")
_NO_DEVICES = (
    "failed to generate CDI spec: failed to create device CDI specs: failed to construct device spec generators"
)

Edits = dict[str, Any]


def failure(machine: Machine, mode: str) -> str | None:
    if mode == "wsl" and not machine.wsl:
        return (
            "failed to generate CDI spec: failed to create edits common for entities: failed to create discoverer for "
            "WSL driver: failed to initialize dxcore: failed to initialize dxcore context"
        )
    if machine.driver == "absent" or not any(card.vendor == "nvidia" for card in machine.cards):
        return f"{_NO_DEVICES}: failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND"
    if not machine.driver_loaded:
        return f"{_NO_DEVICES}: failed to initialize NVML: Driver Not Loaded"
    if machine.driver == "mismatch":
        return f"{_NO_DEVICES}: failed to initialize NVML: Driver/library version mismatch"
    for index, card in enumerate(machine.by_index()):
        if card.state == "lost":
            cause = f"error getting device handle for index '{index}': GPU is lost"
            return f"{_NO_DEVICES}: failed to get full GPU device editors: {cause}"
    if not machine.by_index():
        return 'failed to write spec: invalid CDI Spec: failed add device "all": invalid device, empty device edits'
    return None


def generate(machine: Machine, sockets: Sequence[str] = (), with_ipc: bool = True) -> dict[str, Any]:
    nodes = {path: entry for path, entry in layout(machine).items() if isinstance(entry, Node)}
    paths = {"all": ["/dev/dxg"]} if machine.wsl else _paths_by_name(machine.by_index())
    devices = {name: _edits(paths[name], nodes) for name in sorted(paths)}
    mounts = [_mount(path, "nosuid", "nodev", "rbind", "rprivate", "noexec") for path in sockets if with_ipc]
    mounts += [_mount(path, "ro", "nosuid", "nodev", "rbind", "rprivate") for path in machine.driver_files]
    has_groups = any("additionalGids" in edits for edits in devices.values())
    return {
        "cdiVersion": "0.7.0" if has_groups else "0.3.0" if machine.wsl else "0.5.0",
        "kind": "nvidia.com/gpu",
        "devices": [{"name": name, "containerEdits": edits} for name, edits in devices.items()],
        "containerEdits": {
            "env": ["NVIDIA_VISIBLE_DEVICES=void"],
            **_edits([path for path in _SHARED_NODES if path in nodes], nodes),
            "hooks": [_hook("update-ldcache", "--folder", "/usr/lib/wsl/lib" if machine.wsl else LIBRARY_DIR)],
            "mounts": mounts,
        },
    }


def _paths_by_name(cards: Iterable[Card]) -> dict[str, list[str]]:
    paths = {}
    for index, card in enumerate(cards):
        own = f"/dev/nvidia{card.minor}"
        if not card.mig_uuids:
            paths[str(index)] = paths[card.uuid] = [own, *(f"/dev/dri/{name}" for name in card.drm_nodes())]
        for instance, uuid in enumerate(card.mig_uuids):
            caps = (f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in card.cap_minors(instance))
            paths[f"{index}:{instance}"] = paths[uuid] = [own, *caps]
    everything = {path for listed in paths.values() for path in listed}
    return {**paths, "all": sorted(everything, key=lambda path: (path.count("/"), path))}


def _edits(paths: Sequence[str], nodes: dict[str, Node]) -> Edits:
    edits = {
        "deviceNodes": [_node(path, nodes[path]) for path in paths],
        "additionalGids": sorted({nodes[path].gid for path in paths} - {0}),
    }
    return _without_zeros(edits)


def _node(path: str, node: Node) -> Edits:
    numbers = {"major": node.major, "minor": node.minor, "fileMode": node.mode}
    return _without_zeros({"path": path, **numbers, "permissions": "rwm", "gid": node.gid})


def _without_zeros(fields: Edits) -> Edits:
    return {name: value for name, value in fields.items() if value}


def _hook(*arguments: str) -> Edits:
    return {"hookName": "createContainer", "path": "/usr/bin/nvidia-cdi-hook", "args": ["nvidia-cdi-hook", *arguments]}


def _mount(path: str, *options: str) -> Edits:
    return {"hostPath": path, "containerPath": path, "options": list(options)}


def log_line(level: str, message: str) -> str:
    quoted = message.replace('"', '\\"')
    return f'time="{time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}" level={level} msg="{quoted}"'


def _write_spec(options: dict[str, str]) -> int:
    machine = load()
    if machine.driver == "hung":
        signal.pause()
    if cause := failure(machine, options.get("--mode", "auto")):
        print(log_line("error", cause), file=sys.stderr)
        return 1
    flags = options.get("--feature-flag", os.environ.get("NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS", ""))
    spec = generate(machine, list(filter(os.path.exists, _SOCKETS)), "disable-ipc-discoverer" not in flags)
    print(log_line("info", f"Generated CDI spec with version {spec['cdiVersion']}"), file=sys.stderr)
    text = yaml.safe_dump(spec, explicit_start=True, sort_keys=False)
    if output := options.get("--output", os.environ.get("NVIDIA_CTK_CDI_OUTPUT_FILE_PATH")):
        replace_file(Path(output), text)
    else:
        print(text, end="")
    return 0


def main(arguments: list[str]) -> int:
    if arguments[:2] == ["cdi", "generate"]:
        return _write_spec(dict(argument.partition("=")[::2] for argument in arguments[2:]))
    if arguments[:2] == ["system", "create-device-nodes"] and load().driver_loaded:
        lab_hardware.main(["load-uvm"])
        return 0
    print(log_line("error", f"this stand-in cannot do `{' '.join(arguments)}` now"), file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
