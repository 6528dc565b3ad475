"""Whether a declaration fits this host. Nothing has changed when one of these refuses."""

from __future__ import annotations

import ipaddress
import json
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from .._access.members import Members
from .._base import paths
from .._base.commands import NoAnswerError, find_program, run, within
from .._base.files import COMMAND, INVENTORY, METRICS, read_text
from .._base.ports import covers
from .._declare.findings import Findings
from .._declare.folders import check_not_inside, check_shareable
from .._declare.repos import place
from .._declare.settings import Service, services
from .._declare.stored import HostConfig, RepoConfig
from .._declare.variables import Repo, RunSettings
from .._system.ids import MOST_REPOS
from .._system.machine import has_module
from .._system.mounts import Mounts, mount_of, mounts_below, point_of, read_mounts
from .._system.namespaces import can_translate
from .._system.view import view_pid
from .accounts import find_group
from .consent import require_idle
from .installed import installed_repos
from .members import Census, take_census
from .namespaces import namespace_gaps
from .network import firewall
from .network.ports import listening_ports, read_leases
from .network.resolver import Resolver
from .network.routing import ROUTE_PROTOCOL, rule_steps
from .storage.host_folders import HostFolder, early_visitors, host_folders
from .storage.quota import quota_dangers, quota_problems
from .storage.repo_folder import is_foreign, is_ours

_NO_OVERLAY = ("nfs", "nfs4", "cifs", "smb3", "9p", "virtiofs", "lustre", "gpfs", "beegfs", "ceph", "glusterfs")
_NO_OVERLAY_LOCAL = ("overlay", "ecryptfs", "vfat", "exfat", "ntfs", "ntfs3", "fuseblk", "drvfs")
_SELINUX = Path("/sys/fs/selinux/enforce")
_VOLATILE = ("tmpfs", "ramfs")
_LINKS = "link add name near type veth peer name far\nlink add name probe type bridge\n"
_KERNEL_CURE = "Boot the distribution's standard kernel, or install its extra modules; on WSL, run `wsl --update`."
_FOLDER_SECONDS, _LOOKUP_SECONDS = 5, 2
_MOST_NAMED = 10


def doubts(data_root: str, mounts: Mounts) -> Iterator[str]:
    """What may work after a fashion, and that nobody has tested."""
    mount = mount_of(os.path.realpath(data_root), mounts)
    kind = mount.filesystem if mount else ""
    if kind in (*_NO_OVERLAY, *_NO_OVERLAY_LOCAL, *_VOLATILE) or kind.startswith("fuse."):
        harm = "loses all at a reboot" if kind in _VOLATILE else "Docker cannot keep image layers on"
        yield f"gpugate_data_root: {data_root} is on {kind}, which {harm}. Name a folder on local ext4, XFS or Btrfs."
    if (read_text(_SELINUX) or "").strip() == "1":
        yield (
            "SELinux is enforcing, and gpugate has neither a policy for it nor been tested under it. "
            "Set SELINUX=permissive in /etc/selinux/config and run `setenforce 0`."
        )


def kernel_gaps() -> Iterator[str]:
    """A program that is still to be installed is tried at the next call."""
    if "\toverlay\n" not in Path("/proc/filesystems").read_text() and not has_module(os.uname().release, "overlay"):
        yield f"This kernel has no overlay filesystem, which Docker needs for images. {_KERNEL_CURE}"
    sample = HostConfig(network="10.0.0.0/16", repos={"probe": RepoConfig(0, ((1, 2),))})
    rules = firewall.script(sample, Resolver(loopback="127.0.0.1"))
    for feature, program, script in (
        ("veth and bridge links", ("ip", "-batch", "-"), _LINKS),
        ("routing rules", ("ip", "-4", "-batch", "-"), "".join(f"{step}\n" for step in rule_steps(sample, []))),
        ("the nftables features of gpugate's firewall", ("nft", "-f", "-"), rules),
    ):
        if find_program(program[0]) and (probe := run("unshare", "--net", *program, stdin=script, check=False)).code:
            yield f"This kernel lacks {feature} ({' '.join(probe.stderr.split())[:200]}). {_KERNEL_CURE}"
    # Where the kernel cannot filter devices, systemd starts the unit all the same, and no fence would hold.
    probe_unit = ("systemd-run", "--quiet", "--wait", "--collect", "--property=DevicePolicy=strict")
    if not run(*probe_unit, "--property=DeviceAllow=/dev/null rw", "head", "-c0", "/dev/zero", check=False).code:
        yield f"This kernel does not enforce systemd's device rules: it lacks CONFIG_CGROUP_BPF. {_KERNEL_CURE}"


def check_folders(
    repos: Sequence[Repo],
    members: Mapping[str, Members],
    settings: RunSettings,
    installed: HostConfig,
    mounts: Mounts,
    findings: Findings,
) -> None:
    lists = {repo.name: RepoConfig(0, writable_paths=repo.writable_paths, homes=repo.homes) for repo in repos}
    config = HostConfig(settings.data_root, settings.inventory_path, repos=lists)
    homes = {repo: each.homes_by_uid for repo, each in members.items()}
    places, writable = [place(index, repo.name) for index, repo in enumerate(repos)], set()
    for where, repo in zip(places, repos):
        try:
            look = partial(host_folders, repo.name, config, homes, mounts)
            listed = within(_FOLDER_SECONDS, "One of its folders", look)
            _check_listed(listed, installed.repos.get(repo.name, RepoConfig(0)), mounts, where, findings)
            writable |= {folder.real for folder in listed if folder.owner is None}
        except NoAnswerError as error:
            findings.warn(where, str(error))
    for where, repo in zip(places, repos):
        for path in repo.read_only_paths:
            _check_read_only(path, settings.data_root, sorted(writable), mounts, f"{where}.read_only_paths", findings)


def _check_listed(listed: list[HostFolder], before: RepoConfig, mounts: Mounts, where: str, findings: Findings) -> None:
    """A folder that was listed already is closed while it is unsafe, so it need not hold up the run."""

    def is_new(folder: HostFolder) -> bool:
        if folder.owner is None:
            return folder.listed_as not in before.writable_paths
        return before.homes not in ("rw", "rw" if folder.is_writable else "ro")

    for folder in (folder for folder in listed if folder.obstacle):
        key = "writable_paths" if folder.is_writable else "read_only_paths"
        line = f"{where}.{key}: {folder.obstacle}"
        if folder.is_unsafe and is_new(folder) and line not in findings.mistakes:
            findings.mistakes.append(line)
        elif not folder.is_unsafe:
            findings.warnings.append(line)
    opened = [(point_of(f.real, mounts), f.owner) for f in listed if f.is_writable and is_new(f) and not f.obstacle]
    for point in sorted({point for point, owner in opened if owner is None or not can_translate(point, mounts[point])}):
        if pids := within(_FOLDER_SECONDS, point, partial(early_visitors, point)):
            findings.refuse(
                f"{where}.writable_paths",
                f"the processes {', '.join(map(str, pids[:_MOST_NAMED]))} entered {point} before it was mounted "
                "nosuid,nodev, and are not held to that. Have their users log out, or reboot, and run again.",
            )


def _check_read_only(
    path: str, data_root: str, writable: list[str], mounts: Mounts, where: str, findings: Findings
) -> None:
    try:
        real, exists = within(_FOLDER_SECONDS, path, lambda: (os.path.realpath(path), os.path.exists(path)))
    except NoAnswerError as error:
        findings.warn(where, str(error))
        return
    # Its warnings are about the path as it was typed, and validation has given them.
    check_shareable(real, data_root, f"{where} ({path})", Findings(findings.mistakes))
    check_not_inside(real, writable, f"{where} ({path})", findings)
    if not exists:
        findings.warn(where, f"{path} does not exist. Containers can bind it once you create or mount it.")
    if any(mount.filesystem == "autofs" for mount in (*mounts_below(real, mounts).values(), mounts.get(real)) if mount):
        findings.warn(
            where,
            f"{path} holds automounted shares, and a container sees only those that are mounted when it starts. "
            "Unless it is one share, list each share here instead.",
        )


def unreachable_services(settings: RunSettings) -> Iterator[str]:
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


def check_host_fits(repos: Sequence[Repo], settings: RunSettings, installed: HostConfig) -> list[str]:
    """Return warnings of what concerns one repo alone, and must not keep the rest of the host from converging."""
    findings = Findings(list(_setting_problems(settings, installed)))
    leases = read_leases()
    # The warden holds the ports that it has lent.
    listening, mounts = listening_ports() - {port.number for port in leases}, read_mounts()
    # A host that has gpugate already goes on as it did.
    is_new = not (installed.network or settings.allow_untested)
    for doubt in doubts(settings.data_root, mounts):
        if is_new:
            findings.mistakes.append(f"{doubt} To try all the same, set gpugate_allow_untested: true.")
        elif not settings.allow_untested:
            findings.warnings.append(f"{doubt} To silence this, set gpugate_allow_untested: true.")
    if repos and not any(map(view_pid, installed.repos)):
        findings.mistakes += namespace_gaps(settings.data_root, mounts)
    if len(repos) > MOST_REPOS:
        findings.refuse("gpugate_repos", f"a host has ids for {MOST_REPOS} repos. Move some to another host.")
    censuses = {repo.name: take_census(repo) for repo in repos}
    for index, repo in enumerate(repos):
        where = place(index, repo.name)
        _check_members(repo, censuses[repo.name], where, findings)
        findings.mistakes += [where + problem for problem in _repo_problems(repo, repos, settings)]
        for danger in quota_dangers(Path(settings.data_root, repo.name)) if repo.disk_bytes else ():
            findings.warn(f"{where}.limits.disk", danger)
        for port in _newly_taken(repo, installed, listening):
            findings.refuse(f"{where}.ports", f"a service on the host listens on port {port}. Choose another range.")
        for leased, holder in leases.items():
            if holder != repo.name and covers(repo.ports, leased.number):
                findings.warn(
                    f"{where}.ports",
                    f"a container of repo {holder} loses the shared port {leased}. It runs on; tell its team.",
                )
    members = {repo: census.members for repo, census in censuses.items()}
    check_folders(repos, members, settings, installed, mounts, findings)
    findings.warnings += unreachable_services(settings)
    findings.raise_mistakes()
    if not settings.allow_stop:
        require_idle(installed_repos(installed) - {repo.name for repo in repos}, installed)
    return findings.warnings


def _check_members(repo: Repo, census: Census, where: str, findings: Findings) -> None:
    for group in (group for group in repo.groups if group not in census.members.groups):
        findings.refuse(f"{where}.groups", f"unknown group {group!r}. Spell it as `getent group NAME` finds it.")
    for group in census.absent_groups:
        findings.warn(
            f"{where}.groups",
            f"the host does not find the group {group!r} at present, and its last known members stay. "
            "Check the directory service, or take it out of `groups` if it has been deleted.",
        )
    for user in census.unknown:
        findings.refuse(
            f"{where}.users", f"unknown user {user!r}. Create the account on the host, or correct the name."
        )
    for user in (user for user in census.members.absent if user in repo.users):
        findings.warn(
            f"{where}.users",
            f"the host does not find the account {user!r} at present, and it stays a member. "
            "Check the directory service, or take it out of `users` if it has been deleted.",
        )


def _setting_problems(settings: RunSettings, installed: HostConfig) -> Iterator[str]:
    if (real := os.path.realpath(settings.data_root)) != settings.data_root:
        yield f"gpugate_data_root: {settings.data_root} leads through a symlink. Set it to {real}."
    if installed.repos and installed.data_root != settings.data_root:
        yield (
            f"gpugate_data_root: the repos live in {installed.data_root}. To move them, run playbooks/uninstall.yml, "
            f"move that folder to {settings.data_root}, and run site.yml."
        )
    places = [(paths.COMMAND, COMMAND), (Path(settings.inventory_path), INVENTORY)]
    places += [(Path(settings.metrics_file), METRICS)] if settings.metrics_file else []
    yield from filter(None, (kind.obstacle(path) for path, kind in places))
    if installed.network == settings.network:
        return
    if any(map(view_pid, installed.repos)):
        yield f"gpugate_network: running repos use {installed.network}. Run playbooks/uninstall.yml before changing it."
    for route in _foreign_routes():
        # A route wider than a /8 is a VPN's stand-in for the default route.
        if route.prefixlen >= 8 and route.overlaps(ipaddress.IPv4Network(settings.network)):
            yield f"gpugate_network: {settings.network} overlaps the host's route to {route}. Choose an unused network."


def _repo_problems(repo: Repo, repos: Sequence[Repo], settings: RunSettings) -> Iterator[str]:
    folder = Path(settings.data_root, repo.name)
    if is_foreign(folder):
        yield f": {folder} holds something that gpugate did not create. Move it away, or rename the repo."
    elif (group := find_group(repo.name)) and group.gr_mem and not is_ours(folder):
        yield (
            f": the group {group.gr_name} has members, but {folder} is not a repo's folder. "
            "Mount the data root if it is missing; otherwise remove that group or rename the repo."
        )
    if repo.disk_bytes:
        yield from (f".limits.disk: {problem}" for problem in quota_problems(folder))
    forkable = {other.name for other in repos}
    if repo.fork_of and repo.fork_of not in forkable and not (folder / "workspace").exists():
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
