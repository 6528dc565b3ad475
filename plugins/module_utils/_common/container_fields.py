"""What both the gate and the host read in a container's configuration."""

from __future__ import annotations

from typing import Any

# The gate sets it on each container and volume.
OWNER_LABEL = "gpugate.owner"


def named_ports(host_config: dict[str, Any]) -> tuple[tuple[int, str], ...]:
    """Return each host port with its protocol. A range, of which the engine picks one, is not among them."""
    return tuple(
        (int(binding["HostPort"]), exposed.partition("/")[2] or "tcp")
        for exposed, bindings in (host_config.get("PortBindings") or {}).items()
        for binding in bindings or ()
        if binding.get("HostPort", "").isdecimal()
    )
