"""The names that a CDI directory defines, read as the engine reads them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._common.paths import CDI_DIR
from .spec_schema import field_of, validated
from .spec_yaml import InvalidSpecError, as_text, parse

_SPEC_SUFFIXES = (".yaml", ".json")


@dataclass(frozen=True)
class Node:
    """A device node on the host. The numbers are None unless the spec pins them."""

    path: str
    major: int | None
    minor: int | None


@dataclass(frozen=True)
class Device:
    """`shared_nodes` come with every device of the spec. `mounts` and `hooks` are host paths, shared ones included."""

    name: str
    spec_file: str
    nodes: tuple[Node, ...]
    shared_nodes: tuple[Node, ...]
    mounts: tuple[str, ...]
    hooks: tuple[str, ...] = ()


@dataclass(frozen=True)
class SpecProblem:
    """Why the engine cannot resolve `names`, which `file` would have defined."""

    file: str
    reason: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Catalog:
    devices: Mapping[str, Device]
    problems: tuple[SpecProblem, ...]


def read_catalog(directory: Path = CDI_DIR, engine_version: tuple[int, ...] | None = None) -> Catalog:
    """A file that the engine rejects becomes a problem, and hides no other file's names."""
    definitions: dict[str, list[Device]] = defaultdict(list)
    problems = []
    for path in spec_files(directory):
        document = None
        try:
            document = parse(path.read_text(encoding="utf-8-sig", errors="replace"))
            for device in devices_of(document, str(path), engine_version):
                definitions[device.name].append(device)
        except FileNotFoundError:
            continue
        except OSError as error:
            problems.append(SpecProblem(str(path), f"it cannot be read ({error.strerror})", ()))
        except InvalidSpecError as error:
            problems.append(SpecProblem(str(path), str(error), _intended_names(document)))
    devices = {name: found[0] for name, found in sorted(definitions.items()) if len(found) == 1}
    return Catalog(devices, (*problems, *_conflicts(definitions)))


def spec_files(directory: Path) -> list[Path]:
    if not directory.is_dir():
        return []
    return sorted(path for path in directory.iterdir() if path.name.endswith(_SPEC_SUFFIXES) and path.is_file())


def devices_of(document: object, file: str, engine_version: tuple[int, ...] | None = None) -> list[Device]:
    """Return the devices of one parsed spec, or raise InvalidSpecError."""
    spec = validated(document, engine_version)
    shared = spec.get("containerEdits", {})
    return [
        Device(
            name=f"{spec['kind']}={device['name']}",
            spec_file=file,
            nodes=_nodes(device["containerEdits"]),
            shared_nodes=_nodes(shared),
            mounts=_host_paths("mounts", "hostPath", device["containerEdits"], shared),
            hooks=_host_paths("hooks", "path", device["containerEdits"], shared),
        )
        for device in spec["devices"]
    ]


def _nodes(edits: Mapping[str, Any]) -> tuple[Node, ...]:
    # The format omits zeros: a major with no minor means minor 0, and with no major the engine asks the host for both.
    return tuple(
        Node(node.get("hostPath", node["path"]), node.get("major"), node.get("minor", 0) if "major" in node else None)
        for node in edits.get("deviceNodes", [])
    )


def _host_paths(section: str, field: str, *all_edits: Mapping[str, Any]) -> tuple[str, ...]:
    paths = (entry[field] for edits in all_edits for entry in edits.get(section, []) if _is_on_host(entry))
    return tuple(dict.fromkeys(paths))


def _is_on_host(entry: Mapping[str, Any]) -> bool:
    """The source of a tmpfs is no path, and a startContainer hook is looked up inside the container."""
    is_bind = entry.get("type", "bind") == "bind" or not {"bind", "rbind"}.isdisjoint(entry.get("options", []))
    return is_bind and entry.get("hookName") != "startContainer"


def _intended_names(document: object) -> tuple[str, ...]:
    kind, devices = as_text(field_of(document, "kind")), field_of(document, "devices")
    if not kind or not isinstance(devices, list):
        return ()
    names = (as_text(field_of(device, "name")) for device in devices)
    return tuple(dict.fromkeys(f"{kind}={name}" for name in names if name))


def _conflicts(definitions: Mapping[str, Sequence[Device]]) -> list[SpecProblem]:
    """The engine resolves a name that two files define to neither."""
    contested: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, found in sorted(definitions.items()):
        if len(found) > 1:
            contested[tuple(device.spec_file for device in found)].append(name)
    return [
        SpecProblem(file, f"it defines {', '.join(names)}, and so does {' and '.join(others)}", tuple(names))
        for (file, *others), names in contested.items()
    ]
