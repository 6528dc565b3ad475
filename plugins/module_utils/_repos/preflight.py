"""Whether a declaration fits this host. Nothing has changed when one of these checks fails."""

from __future__ import annotations

import ipaddress
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._common import ownership, paths
from .._common.commands import find_program, run
from .._common.port_ranges import covers
from .._declaration.findings import Findings
from .._declaration.repos import Repo, place
from .._declaration.settings import Settings
from .._system.host_config import HostConfig
from .._system.mounts import read_mounts
from . import platform
from .folder_preflight import check_folders
from .groups import find_group
from .members import Members, find_members
from .network.firewall import ROUTE_PROTOCOL
from .network.host_services import unreachable_services
from .network.listeners import listening_ports
from .network.shared_ports import read_leases
from .storage.home_marker import is_foreign, is_ours
from .storage.quota import quota_problems
from .storage.view import view_pid


def check_host_fits(repos: Sequence[Repo], settings: Settings, installed: HostConfig) -> list[str]:
    """Return warnings of what concerns one repo alone, and must not keep the rest of the host from converging."""
    findings = Findings(list(_setting_problems(settings, installed)))
    leases = read_leases()
    # The warden holds the ports that it has lent.
    listening, mounts = listening_ports() - {port.number for port in leases}, read_mounts()
    # A host that has gpugate already goes on as it did.
    is_new = not (installed.network or settings.allow_untested)
    for doubt in platform.doubts(settings.data_root, mounts):
        if is_new:
            findings.mistakes.append(f"{doubt} To try all the same, set gpugate_allow_untested: true.")
        elif not settings.allow_untested:
            findings.warnings.append(f"{doubt} To silence this, set gpugate_allow_untested: true.")
    members = {repo.name: find_members(repo) for repo in repos}
    for index, repo in enumerate(repos):
        where = place(index, repo.name)
        _check_members(repo, members[repo.name], where, findings)
        findings.mistakes += [where + problem for problem in _repo_problems(repo, repos, settings)]
        for port in _newly_taken(repo, installed, listening):
            findings.refuse(f"{where}.ports", f"a service on the host listens on port {port}. Choose another range.")
        for lent, holder in leases.items():
            if holder != repo.name and covers(repo.ports, lent.number):
                findings.warn(
                    f"{where}.ports",
                    f"a container of repo {holder} loses the shared port {lent}. It runs on; tell its team.",
                )
    check_folders(repos, members, settings, installed, mounts, findings)
    findings.warnings += unreachable_services(settings)
    findings.raise_mistakes()
    return findings.warnings


def _check_members(repo: Repo, members: Members, where: str, findings: Findings) -> None:
    for group in (group for group in repo.groups if group not in members.rosters):
        findings.refuse(f"{where}.groups", f"unknown group {group!r}. Spell it as `getent group NAME` finds it.")
    for group in members.absent_groups:
        findings.warn(
            f"{where}.groups",
            f"the host does not find the group {group!r} at present, and its last known members stay. "
            "Check the directory service, or take it out of `groups` if it has been deleted.",
        )
    for user in members.unknown:
        findings.refuse(
            f"{where}.users", f"unknown user {user!r}. Create the account on the host, or correct the name."
        )
    for user in (user for user in members.absent if user in repo.users):
        findings.warn(
            f"{where}.users",
            f"the host does not find the account {user!r} at present, and it stays a member. "
            "Check the directory service, or take it out of `users` if it has been deleted.",
        )


def _setting_problems(settings: Settings, installed: HostConfig) -> Iterator[str]:
    if (real := os.path.realpath(settings.data_root)) != settings.data_root:
        yield f"gpugate_data_root: {settings.data_root} leads through a symlink. Set it to {real}."
    if installed.repos and installed.data_root != settings.data_root:
        yield (
            f"gpugate_data_root: the repos live in {installed.data_root}. To move them, run playbooks/uninstall.yml, "
            f"move that folder to {settings.data_root}, and run site.yml."
        )
    places = [(paths.COMMAND, ownership.COMMAND), (Path(settings.inventory_path), ownership.INVENTORY)]
    places += [(Path(settings.metrics_file), ownership.METRICS)] if settings.metrics_file else []
    yield from filter(None, (kind.obstacle(path) for path, kind in places))
    if installed.network == settings.network:
        return
    if any(map(view_pid, installed.repos)):
        yield f"gpugate_network: running repos use {installed.network}. Run playbooks/uninstall.yml before changing it."
    for route in _foreign_routes():
        # A route wider than a /8 is a VPN's stand-in for the default route.
        if route.prefixlen >= 8 and route.overlaps(ipaddress.IPv4Network(settings.network)):
            yield f"gpugate_network: {settings.network} overlaps the host's route to {route}. Choose an unused network."


def _repo_problems(repo: Repo, repos: Sequence[Repo], settings: Settings) -> Iterator[str]:
    home = Path(settings.data_root, repo.name)
    if is_foreign(home):
        yield f": {home} holds something that gpugate did not create. Move it away, or rename the repo."
    elif (group := find_group(repo.name)) and group.gr_mem and not is_ours(home):
        yield (
            f": the group {group.gr_name} has members, but {home} is not a repo's folder. "
            "Mount the data root if it is missing; otherwise remove that group or rename the repo."
        )
    if repo.disk_bytes:
        yield from (f".limits.disk: {problem}" for problem in quota_problems(home))
    forkable = {other.name for other in repos}
    if repo.fork_of and repo.fork_of not in forkable and not (home / "workspace").exists():
        parent = Path(settings.data_root, repo.fork_of)
        if not (is_ours(parent) and (parent / "workspace").is_dir()):
            yield f".fork_of: there is no repo {repo.fork_of} on this host. Declare it, or correct the name."


def _newly_taken(repo: Repo, installed: HostConfig, listening: set[int]) -> list[int]:
    """Forwarding a range takes its ports from whatever has them. Ports that are forwarded already cost nothing."""
    taken = (port for port in sorted(listening) if covers(repo.ports, port))
    return [port for port in taken if not any(covers(other.ports, port) for other in installed.repos.values())]


def _foreign_routes() -> list[ipaddress.IPv4Network]:
    routes = json.loads(run("ip", "-json", "-4", "route").stdout or "[]") if find_program("ip") else []
    return [
        ipaddress.IPv4Network(route["dst"])
        for route in routes
        if route["dst"] != "default"
        and route.get("protocol") != ROUTE_PROTOCOL
        and not route.get("dev", "").startswith("gpugate")
    ]
