"""The names that a CDI directory defines, read as the engine reads them, and the physical cards that each reaches.

A card is named by the best evidence at hand: its UUID, else `pci-ADDRESS`, else its node's path. A MIG instance is its
card's name, a space, and its own.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._base.paths import CDI_DIR
from .cdi_format import InvalidSpecError, as_text, field_of, parse, validated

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


def alias_spec(name: str, devices: Sequence[Device]) -> dict[str, Any]:
    specs = [_spec(Path(device.spec_file).read_text(encoding="utf-8-sig", errors="replace")) for device in devices]
    parts = [spec.get("containerEdits", {}) for spec in specs]
    for device, spec in zip(devices, specs):
        own = [each["containerEdits"] for each in spec["devices"] if f"{spec['kind']}={each['name']}" == device.name]
        if not own:
            raise InvalidSpecError(f"{device.spec_file} no longer defines {device.name}.")
        parts += own
    edits: dict[str, Any] = {}
    for section, entries in (item for part in parts for item in part.items()):
        before = edits.get(section, [])
        edits[section] = [*before, *(e for e in entries if e not in before)] if isinstance(entries, list) else entries
    kind, _separator, own_name = name.partition("=")
    version = max(spec["cdiVersion"].removeprefix("v") for spec in specs)
    return {"cdiVersion": version, "kind": kind, "devices": [{"name": own_name, "containerEdits": edits}]}


@functools.lru_cache(maxsize=4)
def _spec(text: str) -> dict[str, Any]:
    return validated(parse(text), None)


def repeated_nodes(nodes_by_name: Mapping[str, frozenset[str]]) -> set[str]:
    """Return the nodes that every device of a kind repeats beside nodes of its own, in each kind that lists them."""
    kinds = defaultdict(set)
    for name, nodes in nodes_by_name.items():
        if nodes:
            kinds[name.partition("=")[0]].add(nodes)
    repeated: set[str] = set()
    owned: set[str] = set()
    for devices in kinds.values():
        common = _common_to(devices)
        repeated |= common
        owned |= frozenset().union(*devices) - common
    return repeated - owned


def _common_to(devices: Collection[frozenset[str]]) -> frozenset[str]:
    common = frozenset.intersection(*devices)
    # Several names of one device have all of its nodes in common, and a device that is only those nodes is their whole.
    has_two = any(first & second == common for first, second in itertools.combinations(devices, 2))
    return common if has_two and common not in devices else frozenset()


Cards = frozenset[str]

_NVIDIA_CARD = re.compile(r"/dev/nvidia\d+")
_MIG_CAPABILITY = re.compile(r"/dev/nvidia-caps/.+")
_OF_A_CARD = re.compile(r"/dev/(nvidia\d+|nvidia-caps/.+|dri/.+)")
# Every card of the vendor needs these, so they stand for no card.
_SHARED = re.compile(r"/dev/(kfd|nvidiactl|nvidia-(uvm|modeset|nvswitch|nvlink|fs|caps-imex).*|gdrdrv)")


def _includes(whole: str, card: str) -> bool:
    return card == whole or card.startswith(f"{whole} ")


def overlap(first: Iterable[str], second: Collection[str]) -> list[str]:
    """Return what both reach. Two MIG instances of one card do not overlap, but each overlaps the card."""
    return sorted({max(a, b, key=len) for a in first for b in second if _includes(a, b) or _includes(b, a)})


def beyond(cards: Iterable[str], limit: Collection[str]) -> list[str]:
    """Return the cards that `limit` does not include."""
    return sorted(card for card in cards if not any(_includes(whole, card) for whole in limit))


class CardMap:
    def __init__(self, catalog: Catalog, kernel: Mapping[str, str], present: Collection[str]) -> None:
        """`kernel` gives the card of a node or of a PCI address, and `present` lists the nodes that exist."""
        self._present = present
        self._nodes = {name: frozenset(node.path for node in device.nodes) for name, device in catalog.devices.items()}
        self._top_level = {name: {node.path for node in dev.shared_nodes} for name, dev in catalog.devices.items()}
        self._common = set().union(*self._top_level.values()).difference(kernel, *self._nodes.values())
        repeated = repeated_nodes(self._nodes).difference(kernel)
        self.control_nodes = frozenset(node for node in repeated if not _OF_A_CARD.fullmatch(node))
        self._common |= self.control_nodes
        self._owners = dict(kernel)
        self._instances: dict[frozenset[str], tuple[str, str]] = {}
        # Names that carry a UUID go first, since the first answer stands.
        for name in sorted(self._nodes, key=lambda name: (not re.search("=(GPU|MIG)-", name), name)):
            self._learn_from(name.partition("=")[2], self._nodes[name])

    def _learn_from(self, device: str, nodes: frozenset[str]) -> None:
        parents = [node for node in nodes if _NVIDIA_CARD.fullmatch(node)]
        if len(parents) != 1 or device == "all":
            return
        parent = parents[0]
        card = self._owners.setdefault(parent, device if device.startswith("GPU-") else parent)
        if capabilities := frozenset(filter(_MIG_CAPABILITY.fullmatch, nodes)):
            self._instances.setdefault(capabilities, (parent, device))
        for node in nodes:
            if node.startswith("/dev/dri/"):
                # The kernel may know this node only by its PCI address.
                known_as = self._owners.setdefault(node, card)
                if known_as.startswith("pci-"):
                    self._owners.setdefault(known_as, card)

    @property
    def names(self) -> Collection[str]:
        return self._nodes.keys()

    def best_name(self, card: str) -> str:
        """Return what a card that was named on weaker evidence is called now."""
        whole, space, instance = card.partition(" ")
        whole = self._owners.get(whole, whole)
        return self._owners.get(whole, whole) + space + instance

    def of_nodes(self, nodes: Iterable[str]) -> Cards:
        own = {node for node in nodes if node not in self._common and not _SHARED.fullmatch(node)}
        instances = {held: instance for held, instance in self._instances.items() if held <= own}
        divided = {self.best_name(parent) for parent, _name in instances.values()}
        whole = {self.best_name(node) for node in own.difference(*instances)} - divided
        return frozenset(whole | {f"{self.best_name(parent)} {name}" for parent, name in instances.values()})

    def sharing_memory(self, cards: Cards) -> Cards:
        """Add the MIG instances that lie in one GPU instance with any of `cards`, and so repeat its capability."""
        named = {held: f"{self.best_name(parent)} {name}" for held, (parent, name) in self._instances.items()}
        capabilities = {node for held, card in named.items() if card in cards for node in held}
        return cards | {card for held, card in named.items() if held & capabilities}

    def of_name(self, name: str) -> Cards:
        """A device with no node of its own stands for itself."""
        return self.of_nodes(self._nodes_of(name)) or frozenset({name})

    def reached_now(self, name: str) -> Cards:
        """Return the cards behind those of the name's nodes that exist. None do if the name has vanished."""
        if name not in self._nodes:
            return frozenset()
        if not self.of_nodes(self._nodes_of(name)):
            return self.of_name(name)
        return self.of_nodes(node for node in self._nodes_of(name) if node in self._present)

    def _nodes_of(self, name: str) -> set[str]:
        # A spec may put a card among the edits that all of its devices get, and the fence then opens it.
        return self._top_level[name] | self._nodes[name]
