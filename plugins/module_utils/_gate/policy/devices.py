"""Devices: only granted CDI names reach the engine. A stock spelling is refused, or translated into them."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Callable, NamedTuple

from ..._access.admission import Admission
from ..._base.cdi_names import NVIDIA_KIND, is_valid_name, kind_of
from ..._base.wishes import Wish
from .draft import OR_TRANSLATE, Draft, Lookups
from .refusal import HardwareRefusal, Refusal, Refusals, quoted

# The families of names
NVIDIA, AMD, DRI = "NVIDIA", "AMD", "DRI"

_INDEX = re.compile(r"[^=]+=(?:gpu)?([0-9]+)(?::[0-9]+)?")
_VENDORS = {"nvidia": NVIDIA, "amd": AMD}
_KFD, _ALL_DRI = "/dev/kfd", "/dev/dri"
_DRI_NODE = re.compile(r"/dev/dri/(card|renderD)[0-9]{1,4}")
_NVIDIA_NODE = re.compile(r"/dev/nvidia[0-9]{1,4}")
_NVIDIA_CONTROL_NODE = re.compile(r"/dev/nvidia(ctl|-uvm|-uvm-tools|-modeset)")
_STOCK_RUNTIMES = ("nvidia", "amd")
_NARROWING = "CUDA_VISIBLE_DEVICES"
_NOT_BY_NODE = "grants name devices, not their nodes."

Gpu = Mapping[str, Any]


class Card(NamedTuple):
    """A card, or a MIG instance."""

    # What CUDA_VISIBLE_DEVICES calls it among all of the host's
    label: str
    spellings: frozenset[str]


class Demand(NamedTuple):
    """These cards, or else so many, or else all. The first family is preferred."""

    families: tuple[str, ...]
    count_of_cards: int | None = None
    ids: tuple[str, ...] = ()
    # Whether all may be none
    is_optional: bool = False


class Choice(NamedTuple):
    names: list[str]
    cards: list[Card]
    # Whether the names bring other cards too, as `all` does.
    has_surplus: bool = False


class Holdings:
    """The inventory only tells the names apart. However stale it is, nothing but a granted name comes out."""

    def __init__(self, admission: Admission, lookups: Lookups) -> None:
        self.admission, self.lookups = admission, lookups
        self._gpus = lookups.gpus()

    def names(self, *families: str) -> list[str]:
        granted = sorted(self.admission.granted, key=_natural_order)
        return [name for family in families for name in granted if self.family(name) == family]

    def pool_kind(self, *families: str) -> str | None:
        """Return a kind that the repo may take from the pool."""
        pool, repo = self.admission.pool, self.admission.repo
        kinds = (kind_of(name) for family in families for name in pool.devices if self.family(name) == family)
        return next((kind for kind in kinds if pool.most(repo, kind)), None)

    def family(self, name: str) -> str:
        kind, _separator, device = name.partition("=")
        if kind == NVIDIA_KIND:
            return NVIDIA
        if device.startswith("renderD"):
            return DRI
        is_amds = any(gpu["vendor"] == "amd" and name in gpu["cdi_names"] for gpu in self._gpus)
        return AMD if is_amds or "amd" in kind else ""

    def cards(self, name: str) -> list[Card]:
        """A name that the inventory does not know stands for one card of its own."""
        device, divided = name.partition("=")[2], self.family(name) == NVIDIA
        gpus = [gpu for gpu in self._gpus if name in gpu["cdi_names"]]
        cards = [card for position, gpu in enumerate(gpus) for card in _cards_of(gpu, position, divided)]
        own = [card for card in cards if device == "all" or device in card.spellings]
        return own or [Card(device, frozenset({device, device.removeprefix("gpu"), f"/dev/dri/{device}"}))]


def choose(demand: Demand, holdings: Holdings) -> Choice:
    """Turn a demand into the repo's names, or refuse with what stands in its way."""
    if choice := _from_the_pool(demand, holdings):
        return choice
    reach = {name: holdings.cards(name) for name in holdings.names(*demand.families)}
    # A card with a name of its own comes first, since that name brings no other.
    cards = list(dict.fromkeys(card for each in sorted(reach.values(), key=len) for card in each))
    repo, what = f"repo {holdings.admission.repo}", " or ".join(demand.families)
    if missing := [each for each in demand.ids if not any(each in card.spellings for card in cards)]:
        raise Refusal(f"{repo} has no {what} card {', '.join(map(quoted, missing[:8]))}.")
    if not (cards or demand.is_optional or demand.count_of_cards == 0):
        raise Refusal(f"{repo} has no {what} card.")
    if (demand.count_of_cards or 0) > len(cards):
        raise Refusal(f"{repo} has only {len(cards)} {what} card{'s' * (len(cards) > 1)}.")

    if 0 < (demand.count_of_cards or 0) < len(cards):
        users = Counter(card for name in holdings.lookups.names_in_use() for card in reach.get(name, ()))
        cards.sort(key=lambda card: users[card])
    named = dict.fromkeys(next(card for card in cards if each in card.spellings) for each in demand.ids)
    wanted = list(named) or cards[: demand.count_of_cards]
    fitting = sorted(reach, key=lambda name: (len(set(reach[name]) - set(wanted)), -len(reach[name])))
    names = list(dict.fromkeys(next(name for name in fitting if card in reach[name]) for card in wanted))
    names = [name for name in names if set(wanted) <= set(reach[name])][:1] or names
    return Choice(names, wanted, any(card not in wanted for name in names for card in reach[name]))


def _from_the_pool(demand: Demand, holdings: Holdings) -> Choice | None:
    """Only for a repo with no card of that family to use now. All is as many as are free for the caller, or one."""
    admission, kind = holdings.admission, holdings.pool_kind(*demand.families)
    has_grant = bool(holdings.names(*demand.families))
    if kind is None or has_grant or demand.ids or demand.is_optional or demand.count_of_cards == 0:
        return None
    asked = Wish(kind, demand.count_of_cards or holdings.lookups.free_in_pool(kind) or 1)
    if never := admission.pool.never_meets(admission.repo, asked):
        raise Refusal(never)
    return Choice([asked.as_typed], [])


def _cards_of(gpu: Gpu, position: int, divided: bool) -> Iterator[Card]:
    # WSL's cards have no names of their own.
    index = next((match[1] for match in map(_INDEX.fullmatch, gpu["cdi_names"]) if match), str(position))
    instances = gpu.get("mig_instances") if divided else None
    for instance in instances or ():
        place = f"{index}:{instance['index']}"
        yield Card(instance.get("uuid") or place, frozenset(filter(None, (place, instance.get("uuid")))))
    if not instances:
        devices = {name.partition("=")[2] for name in gpu["cdi_names"]} - {"all"}
        yield Card(index, frozenset(filter(None, (index, gpu.get("uuid"), *gpu.get("device_nodes", ()), *devices))))


def _natural_order(name: str) -> tuple[str, bool, int, str]:
    kind, _separator, device = name.partition("=")
    return kind, device == "all", len(device), device


class StockRequest(NamedTuple):
    written: str
    # Why it is refused where it is not translated
    reason: str
    demand: Demand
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
    demand, names = _demand(family, ids) if ids else (Demand((family,), how_many), ())
    asked = f"device={quoted(','.join(ids))[1:-1]}" if ids else "all" if demand.count_of_cards is None else str(count)
    reason = "it lets the engine choose the device."
    if names and demand.count_of_cards == 0:
        reason = "a CDI name cannot be given in this way."
    return StockRequest(f"--gpus {asked} (in Compose, `gpus:` or a device reservation)", reason, demand, names)


def of_runtime(runtime: str, draft: Draft, has_other_request: bool) -> StockRequest:
    """With no variable it means all, as it does with any of the vendor's own images."""
    family, variable = _VENDORS[runtime], f"{runtime.upper()}_VISIBLE_DEVICES"
    visible, written = draft.variable(variable), f"--runtime {runtime}"
    reason = "only runc runs here, and it needs no other runtime for GPUs."
    if has_other_request or visible in ("", "none", "void"):
        return StockRequest(written, reason, Demand((family,), 0))
    if visible is None:
        return StockRequest(written, reason, Demand((family,)))
    return StockRequest(f"{written} with {variable}", reason, *_demand(family, [visible]))


def of_nodes(mappings: Iterable[dict[str, Any]], has_nvidia_request: bool) -> Iterator[StockRequest]:
    nodes = list(dict.fromkeys(map(_node, mappings)))
    nvidias = [node for node in nodes if node.startswith("/dev/nvidia")]
    if nvidias:
        ids = tuple(filter(_NVIDIA_NODE.fullmatch, nvidias))
        yield StockRequest(_as_flags(nvidias), _NOT_BY_NODE, Demand((NVIDIA,), None if ids else 0, ids))
    if others := [node for node in nodes if node not in nvidias]:
        ids = () if _ALL_DRI in others else tuple(filter(_DRI_NODE.fullmatch, others))
        # An NVIDIA name brings its card's render node, and a DRI name does not bring /dev/kfd.
        families = (AMD,) if _KFD in others else (DRI, AMD, NVIDIA) if ids else (DRI, AMD)
        if families == (DRI, AMD) and (nvidias or has_nvidia_request):
            yield StockRequest(_as_flags(others), _NOT_BY_NODE, Demand(families, is_optional=True))
        else:
            yield StockRequest(_as_flags(others), _NOT_BY_NODE, Demand(families, None, ids))


def _demand(family: str, lists: Iterable[str]) -> tuple[Demand, tuple[str, ...]]:
    entries = [entry.strip() for each in lists for entry in each.split(",") if entry.strip()]
    names = tuple(filter(is_valid_name, entries))
    ids = tuple(entry for entry in entries if entry not in names)
    return Demand((family,)) if "all" in ids else Demand((family,), None if ids else 0, ids), names


def _node(mapping: dict[str, Any]) -> str:
    node: str = posixpath.normpath(mapping.get("PathOnHost", ""))
    return node


def _as_flags(nodes: list[str]) -> str:
    return " ".join(f"--device {node}" for node in nodes[:12])


def judge_devices(draft: Draft, holdings: Callable[[], Holdings]) -> list[str]:
    """Take every way of asking for a device out of the draft, and return the CDI names that they come to."""
    host_config = draft.host_config
    requests, mappings = host_config.pop("DeviceRequests", ()), host_config.pop("Devices", ())
    names: list[str] = []
    stock: list[StockRequest] = []
    for request in requests:
        with draft.faults.noting():
            if _is_plain(request):
                names += _names_in_request(request)
            else:
                stock.append(of_device_request(request, holdings()))
    for mapping in (mapping for mapping in mappings if not is_stock_node(mapping)):
        with draft.faults.noting():
            names.append(_name_in_mapping(mapping))
    if host_config.get("Runtime") in _STOCK_RUNTIMES:
        stock.append(of_runtime(host_config.pop("Runtime"), draft, has_other_request=bool(requests or names)))
    has_nvidia = any(NVIDIA in each.demand.families for each in stock) or any(NVIDIA_KIND in name for name in names)
    stock += of_nodes(filter(is_stock_node, mappings), has_nvidia)

    choices = []
    for each in stock:
        names += each.names
        with draft.faults.noting():
            choices.append(_translate(each, draft, holdings()))
            names += choices[-1].names
    if any(choice.has_surplus for choice in choices):
        _narrow(draft, choices)
    return list(dict.fromkeys(names))


def require_grants(names: Iterable[str], admission: Admission) -> None:
    if refusals := [Refusal(reason) for name in names if (reason := admission.refusal(name)) is not None]:
        raise Refusals(refusals)


def cdi_request(names: list[str]) -> dict[str, Any]:
    return {"Driver": "cdi", "DeviceIDs": names}


def cdi_spelling(holdings: Holdings, fitting: Sequence[str] = ()) -> str:
    """Say how this repo should ask for a device. The example is one of the `fitting` names, if there are any."""
    admission = holdings.admission
    granted = holdings.names(NVIDIA, AMD, DRI, "")
    troubles = "".join(f" Note that {reason}" for reason in admission.withheld.values())
    if kind := holdings.pool_kind(NVIDIA, AMD, DRI, ""):
        pooled = f"`docker run --device {kind}=any`, or `devices: [{kind}=any]` in Compose"
        troubles = f" For a free card of the pool, write {pooled}.{troubles}"
    if not granted and kind:
        return troubles.lstrip()
    if not granted:
        lack = admission.store_error or troubles.lstrip() or "It has no grants yet: ask the operator for one."
        return f"Repo {admission.repo} has no device to use. {lack}"
    example = [*fitting, *granted][0]
    return (
        f"Ask for each device by its CDI name: `docker run --device {example}`, or `devices: [{example}]` in Compose. "
        f"Repo {admission.repo} is granted {', '.join(granted)}.{troubles}"
    )


def with_spelling(fault: Refusal, holdings: Callable[[], Holdings]) -> Refusal:
    if not isinstance(fault, HardwareRefusal):
        return fault
    fitting = holdings().names(AMD, DRI) if fault.node.startswith(("/dev/dri", "/dev/kfd")) else ()
    return Refusal(f"{fault} {cdi_spelling(holdings(), fitting)}")


def _translate(request: StockRequest, draft: Draft, holdings: Holdings) -> Choice:
    refused, fitting = f"{request.written} is refused:", holdings.names(*request.demand.families)
    try:
        choice = choose(request.demand, holdings)
    except Refusal as obstacle:
        raise Refusal(f"{refused} {obstacle} {cdi_spelling(holdings, fitting)}") from None
    names = [*request.names, *choice.names]
    if draft.settings.translates:
        became = " ".join(f"--device {name}" for name in names)
        draft.warnings.append(f"{request.written} became {became}." if names else f"{request.written} was dropped.")
        return choice
    if not names:
        raise Refusal(f"{refused} {request.reason} Leave it out.")
    exact = [name for name in names if name in holdings.admission.granted and (request.names or request.demand.ids)]
    raise Refusal(f"{refused} {request.reason} {cdi_spelling(holdings, [*exact, *fitting])} {OR_TRANSLATE}")


def _narrow(draft: Draft, choices: list[Choice]) -> None:
    """A grant of `all` admits no other name, so the container has every card. CUDA at least can be told which."""
    nvidias = [choice for choice in choices if any(name.startswith(f"{NVIDIA_KIND}=") for name in choice.names)]
    labels = ",".join(dict.fromkeys(card.label for choice in nvidias for card in choice.cards))
    note = "The container sees more cards than it asked for, since the repo has no name for those alone."
    if any(choice.has_surplus for choice in nvidias) and draft.variable(_NARROWING) is None:
        draft.document["Env"] = [
            *draft.document.get("Env", ()),
            "CUDA_DEVICE_ORDER=PCI_BUS_ID",
            f"{_NARROWING}={labels}",
        ]
        note += f" {_NARROWING}={labels} keeps CUDA to them."
    draft.warnings.append(note)


def _is_plain(request: dict[str, Any]) -> bool:
    # Compose and --gpus always send a list of capabilities, if only [[]]. --device never does.
    return request.get("Driver") == "cdi" and not any(map(request.get, ("Count", "Capabilities", "Options")))


def _names_in_request(request: dict[str, Any]) -> list[str]:
    names: list[str] = request.get("DeviceIDs", [])
    for name in names:
        if not is_valid_name(name):
            raise HardwareRefusal(f"the device {quoted(name)} is refused: it is not a CDI name.")
    return names


def _name_in_mapping(mapping: dict[str, Any]) -> str:
    """Compose before 2.30 and the Python SDK send a CDI name as a path, split at any colon (a MIG name has one)."""
    on_host, in_container = mapping.get("PathOnHost", ""), mapping.get("PathInContainer", "")
    name: str = on_host if in_container in ("", on_host) else f"{on_host}:{in_container}"
    if is_valid_name(name):
        return name
    if is_valid_name(on_host):
        raise HardwareRefusal(f"the device {quoted(name)} is refused: a CDI device takes no path in the container.")
    if on_host.startswith(("/dev/dri", "/dev/kfd", "/dev/nvidia", "/dev/dxg")):
        raise HardwareRefusal(
            f"the raw device {quoted(name)} is refused: grants name devices, not their nodes.", on_host
        )
    raise Refusal(
        f"the raw device {quoted(on_host)} is refused: grants name devices, not their nodes. Leave it out, or ask the "
        "operator to give it a CDI name and to grant that."
    )
