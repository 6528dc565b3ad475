"""The problems that a move can leave: a volume that is not whole, and an old container that wants its port back."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

from ..._access.imports import imports_path, read_partial_copies
from ..._base.codec import DamagedError
from ..._base.ports import covers
from ..._declare.stored import HostConfig
from ..._system.engine import machine
from ..._system.engine.files import read_containers
from ..network.ports import Port, read_leases


def partial_volumes(config: HostConfig) -> Iterator[str]:
    try:
        copies = read_partial_copies(imports_path()) if os.access(imports_path(), os.R_OK) else ()
    except DamagedError as error:
        yield str(error)
        return
    for copy in copies:
        if copy.repo in config.repos:
            yield (
                f"Volume {copy.volume} of repo {copy.repo} is only partly imported, so no container may have it. "
                f"Unless the import is still running, run `{copy.command}` again."
            )


def contested_ports(config: HostConfig) -> list[str]:
    """Only root can tell."""
    services = machine.services() if config.repos and os.geteuid() == 0 else []
    return list(describe_contests(services, config, _shared_in_use(config))) if services else []


def describe_contests(
    services: Sequence[machine.Service], config: HostConfig, shared: Mapping[Port, str]
) -> Iterator[str]:
    for service in services:
        ports = [Port(*each) for each in service.ports]
        for name, repo in sorted(config.repos.items()):
            if taken := [str(port) for port in ports if covers(repo.ports, port.number) or shared.get(port) == name]:
                old = f"docker -H unix://{machine.SOCKET}"
                verb = "publishes" if service.is_running else "at the next boot will publish"
                stop = f" and `{old} stop {service.name}`" if service.is_running else ""
                yield (
                    f"Container {service.name} of the machine's own Docker has a restart policy, and {verb} "
                    f"{', '.join(taken[:5])}, which repo {name} has. Only one of them can answer there. "
                    f"Run `{old} update --restart no {service.name}`{stop}, or give one of them another port."
                )


def _shared_in_use(config: HostConfig) -> dict[Port, str]:
    """A repo's container that has lost its port to the old one has no lease, and still runs."""
    to_share = config.ports_to_share()
    wanted = {
        Port(*port): repo
        for repo in (config.repos if to_share else ())
        for container in read_containers(config.engine_data(repo))
        if container.is_running or container.is_to_restart
        for port in container.ports
        if covers(to_share, port[0])
    }
    return {**wanted, **read_leases()}
