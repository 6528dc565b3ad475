"""Which physical cards a name or a device node reaches.

A card is named by the best evidence at hand: its UUID, else `pci-ADDRESS`, else its node's path. A MIG instance is its
card's name, a space, and its own.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping

from .control_nodes import repeated_nodes
from .specs import Catalog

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
