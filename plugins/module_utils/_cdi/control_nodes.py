"""Telling a vendor's control nodes by the shape of its spec, whatever they are called."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping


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
