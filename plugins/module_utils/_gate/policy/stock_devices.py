"""Reading the ways in which stock tools ask for cards."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..._cdi.names import is_valid_name
from .draft import Draft
from .holdings import AMD, DRI, NVIDIA, Holdings, Wish
from .refusal import HardwareRefusal, quoted

_VENDORS = {"nvidia": NVIDIA, "amd": AMD}
_KFD, _ALL_DRI = "/dev/kfd", "/dev/dri"
_DRI_NODE = re.compile(r"/dev/dri/(card|renderD)[0-9]{1,4}")
_NVIDIA_NODE = re.compile(r"/dev/nvidia[0-9]{1,4}")
_NVIDIA_CONTROL_NODE = re.compile(r"/dev/nvidia(ctl|-uvm|-uvm-tools|-modeset)")
_NOT_BY_NODE = "grants name devices, not their nodes."


class StockRequest(NamedTuple):
    written: str
    # Why it is refused where it is not translated
    reason: str
    wish: Wish
    # The CDI names that it spells out
    names: tuple[str, ...] = ()


def is_stock_node(mapping: dict[str, Any]) -> bool:
    """A name cannot put its node at another path."""
    node = _node(mapping)
    is_known = node in (_KFD, _ALL_DRI) or any(
        pattern.fullmatch(node) for pattern in (_DRI_NODE, _NVIDIA_NODE, _NVIDIA_CONTROL_NODE)
    )
    return is_known and posixpath.normpath(mapping.get("PathInContainer") or node) == node


def of_device_request(request: dict[str, Any], holdings: Holdings) -> StockRequest:
    driver, count, ids = request.get("Driver", ""), request.get("Count", 0), request.get("DeviceIDs", [])
    if driver not in ("", "cdi", *_VENDORS):
        raise HardwareRefusal(f"the device driver {quoted(driver)} is refused: this host has only CDI.")
    if count > 0 and ids:
        raise HardwareRefusal("--gpus with both a count and devices is refused: it can mean either.")
    # Docker itself takes the vendor that the host has.
    family = _VENDORS.get(driver) or (AMD if holdings.names(AMD) and not holdings.names(NVIDIA) else NVIDIA)
    # Compose and the SDKs send 0 for no count, which means all. Only `--gpus 0` comes with options and no list.
    is_none = "Options" in request and "DeviceIDs" not in request
    how_many = count if count > 0 or (count == 0 and is_none) else None
    wish, names = _wish(family, ids) if ids else (Wish((family,), how_many), ())
    asked = f"device={quoted(','.join(ids))[1:-1]}" if ids else "all" if wish.count_of_cards is None else str(count)
    reason = "it lets the engine choose the device."
    if names and wish.count_of_cards == 0:
        reason = "the gate takes a CDI name in one spelling only."
    return StockRequest(f"--gpus {asked} (in Compose, `gpus:` or a device reservation)", reason, wish, names)


def of_runtime(runtime: str, draft: Draft, has_other_request: bool) -> StockRequest:
    """With no variable it means all, as it does with any of the vendor's own images."""
    family, variable = _VENDORS[runtime], f"{runtime.upper()}_VISIBLE_DEVICES"
    visible, written = draft.variable(variable), f"--runtime {runtime}"
    reason = "only runc runs here, and it needs no other runtime for GPUs."
    if has_other_request or visible in ("", "none", "void"):
        return StockRequest(written, reason, Wish((family,), 0))
    if visible is None:
        return StockRequest(written, reason, Wish((family,)))
    return StockRequest(f"{written} with {variable}", reason, *_wish(family, [visible]))


def of_nodes(mappings: Iterable[dict[str, Any]], has_nvidia_request: bool) -> Iterator[StockRequest]:
    nodes = list(dict.fromkeys(map(_node, mappings)))
    nvidias = [node for node in nodes if node.startswith("/dev/nvidia")]
    if nvidias:
        ids = tuple(filter(_NVIDIA_NODE.fullmatch, nvidias))
        yield StockRequest(_as_flags(nvidias), _NOT_BY_NODE, Wish((NVIDIA,), None if ids else 0, ids))
    if others := [node for node in nodes if node not in nvidias]:
        ids = () if _ALL_DRI in others else tuple(filter(_DRI_NODE.fullmatch, others))
        # An NVIDIA name brings its card's render node, and a DRI name does not bring /dev/kfd.
        families = (AMD,) if _KFD in others else (DRI, AMD, NVIDIA) if ids else (DRI, AMD)
        if families == (DRI, AMD) and (nvidias or has_nvidia_request):
            yield StockRequest(_as_flags(others), _NOT_BY_NODE, Wish(families, is_optional=True))
        else:
            yield StockRequest(_as_flags(others), _NOT_BY_NODE, Wish(families, None, ids))


def _wish(family: str, lists: Iterable[str]) -> tuple[Wish, tuple[str, ...]]:
    entries = [entry.strip() for each in lists for entry in each.split(",") if entry.strip()]
    names = tuple(filter(is_valid_name, entries))
    ids = tuple(entry for entry in entries if entry not in names)
    return Wish((family,)) if "all" in ids else Wish((family,), None if ids else 0, ids), names


def _node(mapping: dict[str, Any]) -> str:
    node: str = posixpath.normpath(mapping.get("PathOnHost", ""))
    return node


def _as_flags(nodes: list[str]) -> str:
    return " ".join(f"--device {node}" for node in nodes[:12])
