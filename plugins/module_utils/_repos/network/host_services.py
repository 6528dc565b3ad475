"""Telling the operator of a mirror or a proxy that is on this host, and that the firewall keeps the repos from."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from functools import partial

from ..._common.patience import NoAnswerError, within
from ..._declaration.host_services import Service, services
from ..._declaration.settings import Settings

_LOOKUP_SECONDS = 2


def unreachable_services(settings: Settings) -> Iterator[str]:
    """Validation has spoken of those whose address alone gives them away."""
    for service in services(settings.registry_mirrors, settings.proxy, settings.build_proxy):
        address = None if service.is_on_loopback else _own_address(service)
        if address and address.startswith("127."):
            yield f"{service.variable}: {service.loopback_advice}"
        elif address and not any(low <= service.port <= high for low, high in settings.host_ports):
            yield (
                f"{service.variable}: {service.host} is this host, whose port {service.port} is closed to the repos. "
                f"Add {service.port} to gpugate_host_ports."
            )


def _own_address(service: Service) -> str | None:
    try:
        address = within(_LOOKUP_SECONDS, service.host, partial(socket.gethostbyname, service.host))
        # Only an address of this host can be bound.
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((address, 0))
    except (NoAnswerError, OSError, UnicodeError):
        return None
    return address
