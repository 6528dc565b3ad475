"""Published ports: only those that the host forwards into the repo's network namespace."""

from __future__ import annotations

import re
from typing import Any

from ..._base.ports import Range, covers, spelt, widest, within, without
from ..._system.engine.files import named_ports
from .draft import Draft, Lookups, uses_host_network
from .refusal import MOST_SHARED_PORTS, Refusal, quoted
from .settings import Settings

HOST_LOOPBACK = "127.0.0.1"
_EVERY_ADDRESS = "0.0.0.0"
_ANY_PORT = (1, 65535)
_PORT_OR_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
_PUBLISHABLE = re.compile(r"[0-9]{1,5}(/tcp|/udp)?")

Binding = dict[str, str]
# A binding that has no port yet, and the range to choose one from
Opening = tuple[Binding, Range]


def confine_ports(draft: Draft, lookups: Lookups) -> list[Opening]:
    """Return the bindings that `fill_ports` must complete."""
    host_config, settings = draft.host_config, draft.settings
    publish_all = host_config.pop("PublishAllPorts", False)
    if not (publish_all or host_config.get("PortBindings")):
        return []
    # To engines before 29, a port with no bindings means one binding with every default.
    published = {port: bindings or [{}] for port, bindings in host_config.get("PortBindings", {}).items()}
    if uses_host_network(host_config) and settings.translates:
        published = _naming_shared_ports(published, settings)
    elif publish_all:
        published = {**{port: [{}] for port in _unpublished(draft, lookups, published)}, **published}
    host_config["PortBindings"] = published

    openings = []
    for binding in (binding for bindings in published.values() for binding in bindings):
        with draft.faults.noting():
            binding["HostIp"] = _address(binding.get("HostIp", ""), settings)
        with draft.faults.noting():
            low, high = limit = _limit(binding.pop("HostPort", ""), settings)
            # The engine picks within a range that the member chose among the repo's own.
            if limit != _ANY_PORT and (low == high or not without([limit], settings.ports)):
                binding["HostPort"] = spelt([limit])
            else:
                openings.append((binding, limit))
    return openings


def fill_ports(openings: list[Opening], draft: Draft, lookups: Lookups) -> None:
    limits = [limit for _binding, limit in openings]
    named = [number for number, _protocol in named_ports(draft.host_config)]
    choices = lookups.choose_ports(limits, named) if len(limits) <= MOST_SHARED_PORTS else None
    for (binding, limit), choice in zip(openings, choices or [""] * len(openings)):
        binding["HostPort"] = choice or _for_the_engine_to_pick(limit, draft.settings)


def needs_shared_ports(host_config: dict[str, Any], settings: Settings) -> bool:
    numbers = (number for number, _protocol in named_ports(host_config))
    return any(covers(settings.shared_ports, number) and not covers(settings.ports, number) for number in numbers)


def _unpublished(draft: Draft, lookups: Lookups, published: dict[str, Any]) -> list[str]:
    """The engine's own -P would pick ports that the host does not forward."""
    own = draft.document.get("ExposedPorts")
    exposed = [*(own if isinstance(own, dict) else ()), *lookups.exposed_ports(draft.document.get("Image", ""))]
    known = set(map(_with_protocol, published))
    return sorted({_with_protocol(port) for port in exposed if _PUBLISHABLE.fullmatch(port)} - known)


def _with_protocol(port: str) -> str:
    return port if "/" in port else f"{port}/tcp"


def _naming_shared_ports(published: dict[str, list[Binding]], settings: Settings) -> dict[str, list[Binding]]:
    """The engine publishes nothing for such a container. A shared port is still lent to the one that names it."""
    return {
        port: [{"HostPort": number}]
        for port, bindings in published.items()
        if (number := port.partition("/")[0]).isdecimal()
        and covers(without(settings.shared_ports, settings.ports), int(number[:6]))
        and any(each.get("HostPort") == number and each.get("HostIp", "") in ("", _EVERY_ADDRESS) for each in bindings)
    }


def _address(requested: str, settings: Settings) -> str:
    if requested in ("", _EVERY_ADDRESS):
        return _EVERY_ADDRESS
    if requested in (HOST_LOOPBACK, settings.loopback_address):
        return settings.loopback_address
    raise Refusal(
        f"publishing on the address {quoted(requested)} is refused. Leave the address out to answer on every IPv4 "
        f"address of the host, or use {HOST_LOOPBACK}."
    )


def _limit(requested: str, settings: Settings) -> Range:
    if not (settings.ports or settings.shared_ports):
        raise Refusal(
            f"publishing a port is refused: repo {settings.repo} has no port range. Ask the operator to set `ports`."
        )
    if requested in ("", "0"):
        return _ANY_PORT
    match = _PORT_OR_RANGE.fullmatch(requested)
    low, high = limit = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    is_others = bool(within(settings.others_ports, limit))
    if 0 < low <= high and not is_others and not without([limit], (*settings.ports, *settings.shared_ports)):
        return limit
    shared = [f"any free one of {spelt(settings.shared_ports)}"] if settings.shared_ports else []
    allowed = " and ".join([*filter(None, [spelt(settings.ports)]), *shared])
    cause = "it is taken by another repo, and " if is_others else ""
    raise Refusal(
        f"the host port {quoted(requested)} is refused: {cause}repo {settings.repo} may publish {allowed}. "
        "Use one of those, or leave the host port out to be given one."
    )


def _for_the_engine_to_pick(limit: Range, settings: Settings) -> str:
    """With the warden down, a repo's own ports go on working."""
    own = within(settings.ports, limit)
    if not own:
        raise Refusal(
            f"no shared port was chosen: the host's warden does not answer, or more than {MOST_SHARED_PORTS} were "
            "asked for. Try again, or ask the operator to look at `systemctl status gpugate-warden`.",
            503,
        )
    return "{}-{}".format(*widest(own))
