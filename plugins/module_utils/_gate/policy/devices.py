"""Devices: only granted CDI names reach the engine. A stock spelling is refused, or translated into them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Callable

from ..._cdi.names import NVIDIA_KIND, is_valid_name
from ..._grants.admission import Admission
from .draft import OR_TRANSLATE, Draft
from .holdings import AMD, DRI, NVIDIA, Choice, Holdings, choose
from .refusal import HardwareRefusal, Refusal, Refusals, quoted
from .stock_devices import StockRequest, is_stock_node, of_device_request, of_nodes, of_runtime

_STOCK_RUNTIMES = ("nvidia", "amd")
_NARROWING = "CUDA_VISIBLE_DEVICES"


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
    has_nvidia = any(NVIDIA in each.wish.families for each in stock) or any(NVIDIA_KIND in name for name in names)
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
    refused, fitting = f"{request.written} is refused:", holdings.names(*request.wish.families)
    try:
        choice = choose(request.wish, holdings)
    except Refusal as obstacle:
        raise Refusal(f"{refused} {obstacle} {cdi_spelling(holdings, fitting)}") from None
    names = [*request.names, *choice.names]
    if draft.settings.translates:
        became = " ".join(f"--device {name}" for name in names)
        draft.warnings.append(f"{request.written} became {became}." if names else f"{request.written} was dropped.")
        return choice
    if not names:
        raise Refusal(f"{refused} {request.reason} Leave it out.")
    exact = [name for name in names if name in holdings.admission.granted and (request.names or request.wish.ids)]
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
